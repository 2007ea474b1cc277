-- Arithmetic.
'2024-02-28'::date + 2 -- date [2024-03-01]
'infinity'::date - 1 -- date [infinity]
'5874897-12-31'::date + 1 -- 22008
'2024-03-01'::date - '2023-03-01' -- int4 [366]
'infinity'::date - '2023-03-01'::date -- 22008
'2024-03-01'::date + '1 day' -- 42725
'2024-03-01'::date + '10:00'::time -- timestamp [2024-03-01 10:00:00]
'2024-01-31'::date + '1 mon 1 day'::interval -- timestamp [2024-03-01 00:00:00]
'23:00'::time + '1 day 2 hours'::interval -- time [01:00:00]
'01:00'::time - '23:00'::time -- interval [-22:00:00]
'01:00'::time + '23:00'::time -- 42725
'2024-03-31 10:00'::timestamp - '1 mon'::interval -- timestamp [2024-02-29 10:00:00]
'2024-03-31 10:00'::timestamp - '2024-01-01 12:00' -- interval [89 days 22:00:00]
'2024-03-31'::timestamp + '178000000 years'::interval -- 22008
'-infinity'::timestamp + '1 day'::interval -- timestamp [-infinity]
'infinity'::timestamp - '2024-01-01'::timestamp -- 22008
'1 mon 1 day 1 hour'::interval * 1.75 -- interval [1 mon 24 days 07:45:00]
0.3 * '-1 year 7 days'::interval -- interval [-3 mons -16 days +02:24:00]
'1 mon'::interval / 7 -- interval [4 days 06:51:25.6896]
'1 mon'::interval / 0 -- 22012
'1 day'::interval * 'nan'::float8 -- 22008
'2147483647 days'::interval + '1 day'::interval -- 22008
- '1 mon -1 day'::interval -- interval [-1 mons +1 day]
justify_hours('1 mon 50 hours') -- interval [1 mon 2 days 02:00:00]
justify_days('1 mon -35 days') -- interval [-5 days]
justify_interval('1 mon -1 hour') -- interval [29 days 23:00:00]
age('2001-04-10'::timestamp, '1957-06-13 01:00'::timestamp) -- interval [43 years 9 mons 26 days 23:00:00]
age('2024-01-31'::timestamp, '2024-03-01'::timestamp) -- interval [-1 mons -1 days]
generate_series('2024-01-31'::timestamp, '2024-04-01', '1 mon') -- timestamp [2024-01-31 00:00:00] [2024-02-29 00:00:00] [2024-03-29 00:00:00]
generate_series('2024-01-31'::timestamp, '2024-01-30', '-1 day') -- timestamp [2024-01-31 00:00:00] [2024-01-30 00:00:00]
generate_series('2024-01-31'::timestamp, '2024-04-01', '0') -- 22023
pg_catalog.overlaps('2001-02-16'::date, '2001-12-21'::date, '2001-10-30'::date, '2002-10-30'::date) -- bool [t]
pg_catalog.overlaps('10:00'::time, '1 hour'::interval, '11:00'::time, '1 hour'::interval) -- bool [f]
pg_catalog.overlaps('10:00'::time, '12:00'::time, NULL::time, '11:00'::time) -- bool [t]
pg_catalog.overlaps('10:00'::time, NULL::time, '09:00'::time, '09:30'::time) -- bool NULL

-- Fields.
pg_catalog.extract('second', '2024-02-29 13:45:56.789'::timestamp) -- numeric [56.789000]
pg_catalog.extract('milliseconds', '13:45:56.789'::time) -- numeric [56789.000]
pg_catalog.extract('epoch', '2024-02-29 13:45:56.789'::timestamp) -- numeric [1709214356.789000]
pg_catalog.extract('epoch', '2024-02-29'::date) -- numeric [1709164800]
pg_catalog.extract('epoch', '1 year 1 mon 1 day 1.5 sec'::interval) -- numeric [34236001.500000]
pg_catalog.extract('julian', '2024-02-29 00:20'::timestamp) -- numeric [2460370.01388888888888888889]
pg_catalog.extract('week', '2021-01-03'::date) -- numeric [53]
pg_catalog.extract('isoyear', '2021-01-03'::date) -- numeric [2020]
pg_catalog.extract('dow', '2021-01-03'::date) -- numeric [0]
pg_catalog.extract('century', '0101-12-31 BC'::date) -- numeric [-2]
pg_catalog.extract('decade', '0044-03-15 BC'::date) -- numeric [-5]
pg_catalog.extract('quarter', '-5 mons'::interval) -- numeric [0]
pg_catalog.extract('hour', '2021-01-03'::date) -- 0A000
pg_catalog.extract('fortnight', '2021-01-03'::date) -- 22023
pg_catalog.extract('month', 'infinity'::timestamp) -- numeric NULL
pg_catalog.extract('year', 'infinity'::timestamp) -- refused
date_part('year', '-infinity'::timestamp) -- float8 [-Infinity]
date_part('hour', '2021-01-03'::date) -- float8 [0]
date_part('timezone', '2021-01-03'::timestamp) -- 0A000
date_trunc('week', '2021-01-03 10:00'::timestamp) -- timestamp [2020-12-28 00:00:00]
date_trunc('century', '2000-06-01'::timestamp) -- timestamp [1901-01-01 00:00:00]
date_trunc('decade', '0044-03-15 BC'::timestamp) -- timestamp [0051-01-01 00:00:00 BC]
date_trunc('month', '2021-01-03'::date) -- timestamptz [2021-01-01 00:00:00+00]
date_trunc('day', '2021-01-03 01:00Z'::timestamptz, 'Asia/Kolkata') -- timestamptz [2021-01-02 18:30:00+00]
date_trunc('quarter', '1 year 5 mons 3 days'::interval) -- interval [1 year 3 mons]
date_trunc('week', '9 days'::interval) -- 0A000
date_trunc('epoch', '2021-01-03'::timestamp) -- 22023
date_bin('15 min', '2020-02-11 15:44:17'::timestamp, '2030-01-01 00:02:30') -- timestamp [2020-02-11 15:32:30]
date_bin('1 mon', '2020-02-11'::timestamp, '2001-01-01') -- 0A000
date_bin('0', '2020-02-11'::timestamp, '2001-01-01') -- 22008

-- Constructors and zones.
make_date((-44), 3, 15) -- date [0044-03-15 BC]
make_date(2023, 2, 29) -- 22008
make_time(8, 15, 23.5) -- time [08:15:23.5]
make_time(24, 0, 1) -- 22008
make_timestamp(2013, 7, 15, 8, 15, 60) -- timestamp [2013-07-15 08:16:00]
make_timestamptz(2013, 7, 15, 8, 15, 0, '+3') -- timestamptz [2013-07-15 05:15:00+00]
make_timestamptz(2013, 7, 15, 8, 15, 0, 'Europe/London') -- timestamptz [2013-07-15 07:15:00+00]
make_interval(days => 10, secs => 1.5) -- interval [10 days 00:00:01.5]
make_interval(1, 2, 3) -- interval [1 year 2 mons 21 days]
to_timestamp(1284352323.25) -- timestamptz [2010-09-13 04:32:03.25+00]
to_timestamp('nan'::float8) -- 22008
isfinite('infinity'::date) -- bool [f]
timezone('+3', '2021-07-01 12:00'::timestamp) -- timestamptz [2021-07-01 15:00:00+00]
timezone('3 hours'::interval, '2021-07-01 12:00'::timestamp) -- timestamptz [2021-07-01 09:00:00+00]
timezone('1 day'::interval, '2021-07-01 12:00'::timestamp) -- 22023
timezone('CET', '2021-07-01 12:00Z'::timestamptz) -- timestamp [2021-07-01 13:00:00]
timezone('<+03>-3', '2021-07-01 12:00Z'::timestamptz) -- timestamp [2021-07-01 15:00:00]
timezone('Mars/Olympus', '2021-07-01 12:00Z'::timestamptz) -- 22023

-- Input.
'08-Jan-99'::date -- date [1999-01-08]
'990108'::date -- date [1999-01-08]
'1999.008'::date -- date [1999-01-08]
'J2451187'::date -- date [1999-01-08]
'January 8, 99 BC'::date -- date [0099-01-08 BC]
'18/1/1999'::date -- 22008
'1999-01-08 25:00'::date -- 22008
'Fri Jan 8 04:05:06 NZDT 1999'::timestamptz -- timestamptz [1999-01-07 15:05:06+00]
'19990108T040506-0330'::timestamptz -- timestamptz [1999-01-08 07:35:06+00]
'1999-01-08 12:30 am UTC+3'::timestamptz -- timestamptz [1999-01-08 03:30:00+00]
'1999-01-08 04:05+16'::timestamptz -- 22009
'1999-01-08 04:05 Foo/Bar'::timestamptz -- 22023
'1999-01-08 04:05 foo'::timestamptz -- 22007
'allballs'::time -- time [00:00:00]
'23:59:60'::time -- time [24:00:00]
'@ 1.5 weeks 3 hr ago'::interval -- interval [-10 days -15:00:00]
'1 2 hours'::interval -- interval [1 day 02:00:00]
'-1-2 +3 -4:05:06'::interval -- interval [-1 years -2 mons +3 days -04:05:06]
'1 day 2 days'::interval -- 22007
'1:61'::interval -- 22015
'P0001-02-03T04:05:06'::interval -- interval [1 year 2 mons 3 days 04:05:06]
'P1.5YT-2M'::interval -- interval [1 year 6 mons -00:02:00]

-- Daylight saving.
SET TimeZone = 'America/New_York'
'2021-03-13 12:00'::timestamptz + '1 day'::interval -- timestamptz [2021-03-14 12:00:00-04]
'2021-03-13 12:00'::timestamptz + '24 hours'::interval -- timestamptz [2021-03-14 13:00:00-04]
'2021-02-14 02:30'::timestamptz + '1 mon 1 day'::interval -- timestamptz [2021-03-15 03:30:00-04]
'2021-11-06 01:30'::timestamptz + '1 day'::interval -- timestamptz [2021-11-07 01:30:00-05]
'2021-03-15'::timestamptz - '2021-03-14'::timestamptz -- interval [23:00:00]
age('2021-03-15'::timestamptz, '2021-03-14'::timestamptz) -- interval [1 day]
date_trunc('hour', '2021-11-07 01:30-04'::timestamptz) -- timestamptz [2021-11-07 01:00:00-04]
date_trunc('day', '2021-11-07 12:00'::timestamptz) -- timestamptz [2021-11-07 00:00:00-04]
date_part('timezone_hour', '2021-07-01'::timestamptz) -- float8 [-4]
generate_series('2021-03-13'::date, '2021-03-15'::date, '1 day') -- timestamptz [2021-03-13 00:00:00-05] [2021-03-14 00:00:00-05] [2021-03-15 00:00:00-04]
