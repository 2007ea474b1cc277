//! The catalogs about the server: its database, settings and sessions.

use std::collections::BTreeMap;

use chrono::DateTime;
use chrono_tz::{OffsetComponents, TZ_VARIANTS};
use millrace_engine::SECOND;
use millrace_functions::Array;
use millrace_types::Result;
use millrace_types::time::{Interval, Zone, timestamp_from_unix, timestamp_to_unix};

use super::model::Model;
use super::sheet::{Sheet, row, set};
use super::{DATABASE_OID, Fill};

pub const TABLESPACE: (u32, &str) = (1663, "pg_default");
pub const LANGUAGE: (u32, &str) = (12, "internal");

pub const FILLS: &[Fill] = &[
    ("pg_database", database),
    ("pg_tablespace", |_, sheet| sheet.set("spcname", TABLESPACE.1).and(with_oid(sheet, TABLESPACE.0))),
    ("pg_language", |_, sheet| sheet.set("lanname", LANGUAGE.1).and(with_oid(sheet, LANGUAGE.0))),
    ("pg_settings", settings),
    ("pg_stat_activity", activity),
    ("pg_cursors", cursors),
    ("pg_timezone_names", zones),
    ("pg_stat_database", database_statistics),
];

/// One row, of the columns' defaults.
pub fn as_declared(_: &Model, sheet: &mut Sheet) -> Result<()> {
    sheet.end_row();
    Ok(())
}

fn with_oid(sheet: &mut Sheet, oid: u32) -> Result<()> {
    row!(sheet, oid = oid);
    Ok(())
}

fn database(model: &Model, sheet: &mut Sheet) -> Result<()> {
    row!(sheet, oid = DATABASE_OID, datacl = super::roles::items_of(&model.env.catalog, model.env.database_object()));
    Ok(())
}

fn settings(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for setting in model.env.settings.describe() {
        let source = if setting.was_set { "session" } else { "default" };
        set!(sheet, name = setting.name, setting = setting.value, unit = setting.unit, vartype = setting.ty);
        set!(sheet, context = if setting.is_fixed { "internal" } else { "user" }, source = source);
        row!(
            sheet,
            enumvals = setting.choices.map(|choices| Array(choices.iter().copied())),
            boot_val = setting.default
        );
    }
    Ok(())
}

/// This node's sessions. What another role's are doing is hidden.
fn activity(model: &Model, sheet: &mut Sheet) -> Result<()> {
    let (sessions, time) = (model.env.database.sessions.lock().clone(), |at: Option<_>| at.map(timestamp_from_unix));
    for (pid, session) in BTreeMap::from_iter(sessions) {
        let it = session.activity.lock().clone();
        let application = it.settings.map(|settings| settings.show("application_name").map(|(_, value)| value));
        set!(sheet, datid = DATABASE_OID, pid = pid, application_name = application);
        let catalog = &model.env.catalog;
        set!(sheet, usesysid = it.role, usename = catalog.role(it.role).map(|role| role.name));
        if !catalog.inherits(catalog.role, it.role) && !catalog.monitors() {
            row!(sheet, query = "<insufficient privilege>");
            continue;
        }
        set!(sheet, client_addr = it.address.map(|address| address.ip().to_string()));
        set!(sheet, client_port = it.address.map(|address| i32::from(address.port())));
        set!(sheet, backend_start = time(it.connected_at), xact_start = time(it.transaction_since));
        set!(sheet, query_start = time(it.query_since), state_change = time(it.state_since));
        row!(sheet, state = it.state, query = &*it.query);
    }
    Ok(())
}

fn cursors(model: &Model, sheet: &mut Sheet) -> Result<()> {
    let session = model.env.database.sessions.lock().get(&model.env.identity.pid).cloned();
    for (name, query, is_held) in session.map(|it| it.activity.lock().cursors.clone()).unwrap_or_default() {
        row!(sheet, name = name, statement = &*query, is_holdable = is_held);
    }
    Ok(())
}

fn zones(model: &Model, sheet: &mut Sheet) -> Result<()> {
    let now = model.env.context.now;
    let instant = DateTime::from_timestamp_micros(timestamp_to_unix(now)).unwrap_or_default();
    for place in TZ_VARIANTS {
        let (zone, saving) = (Zone::Named(place), instant.with_timezone(&place).offset().dst_offset());
        let offset = Interval { months: 0, days: 0, micros: zone.offset_seconds_at(now) * SECOND };
        set!(sheet, name = place.name(), abbrev = zone.abbreviation_at(now));
        row!(sheet, utc_offset = offset, is_dst = !saving.is_zero());
    }
    Ok(())
}

fn database_statistics(model: &Model, sheet: &mut Sheet) -> Result<()> {
    row!(sheet, datid = DATABASE_OID, numbackends = model.env.database.sessions.lock().len());
    Ok(())
}
