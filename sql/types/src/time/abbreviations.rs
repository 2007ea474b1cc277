//! The abbreviations of time zones that Postgres reads by default.

use chrono_tz::Tz::{self, *};

/// With minutes east of Greenwich.
#[rustfmt::skip]
pub const FIXED: &[(&str, i32)] = &[
    ("hst taht", -600), ("mart", -570), ("akst gamt", -540), ("akdt pst", -480), ("mst pdt", -420),
    ("cst galt mdt", -360), ("act cdt cot est pet", -300), ("amt ast bot edt", -240), ("nft nst", -210),
    ("adt bra brt clst gft pmst pyst uyt wgt", -180), ("ndt", -150), ("brst fnt pmdt uyst wgst", -120),
    ("azot egt fnst", -60), ("azost egst gmt uct ut utc wet z zulu", 0), ("bst cet met mez wat wetdst", 60),
    ("bdst cest cetdst eet ist mest mesz metdst sast", 120), ("eat eest eetdst fet idt msk", 180), ("irt", 210),
    ("msd mut ret sct", 240), ("aft", 270), ("must mvt pkt tft tjt uzt", 300), ("npt", 345),
    ("almt bdt btt kgst pkst uzst xjt yekst", 360), ("mmt", 390), ("almst cxt ict wast", 420),
    ("awst bnt bort cct hkt myt pht wadt", 480), ("acwst", 525), ("awsst jayt jst kst pwt ulast wdt", 540),
    ("acst cast", 570), ("aest chut ddut kdt ligt mpt pgt trut yapt", 600), ("acdt acsst cadt lhst sadt", 630),
    ("aedt aesst pont vut", 660), ("fjt gilt mht nzst nzt tvt wakt wft", 720), ("chast", 765), ("fjst nzdt tot", 780),
    ("chadt", 825),
];

/// Those whose offset has changed over the years follow a place.
#[rustfmt::skip]
pub const OF_PLACES: &[(&str, Tz)] = &[
    ("art arst", America__Argentina__Buenos_Aires), ("pyt", America__Asuncion), ("vet", America__Caracas),
    ("gyt", America__Guyana), ("clt", America__Santiago), ("davt", Antarctica__Davis), ("mawt", Antarctica__Mawson),
    ("anast anat", Asia__Anadyr), ("tmt", Asia__Ashgabat), ("azst azt", Asia__Baku), ("kgt", Asia__Bishkek),
    ("lkt", Asia__Colombo), ("irkst irkt", Asia__Irkutsk), ("petst pett", Asia__Kamchatka),
    ("krast krat", Asia__Krasnoyarsk), ("magst magt", Asia__Magadan), ("novst novt", Asia__Novosibirsk),
    ("omsst omst", Asia__Omsk), ("sgt", Asia__Singapore), ("gest get", Asia__Tbilisi), ("ulat", Asia__Ulaanbaatar),
    ("vlast vlat", Asia__Vladivostok), ("yakst yakt", Asia__Yakutsk), ("yekt", Asia__Yekaterinburg),
    ("amst", Asia__Yerevan), ("fkst fkt", Atlantic__Stanley), ("lhdt", Australia__Lord_Howe),
    ("volt", Europe__Volgograd), ("iot", Indian__Chagos), ("easst east", Pacific__Easter), ("tkt", Pacific__Fakaofo),
    ("lint", Pacific__Kiritimati), ("kost", Pacific__Kosrae), ("nut", Pacific__Niue), ("ckt", Pacific__Rarotonga),
];
