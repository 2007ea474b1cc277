-- Times.
to_char('2024-02-09 13:05:06.789012'::timestamp, 'YYYY-MM-DD"T"HH24:MI:SS.US MS FF1 SSSS') -- text [2024-02-09T13:05:06.789012 789 7 47106]
to_char('2024-02-09 00:05'::timestamp, 'Day, DDth MONTH yy|FMDay, FMDDTH FMmonth|Dy Mon|HH12 am A.M.') -- text [Friday   , 09th FEBRUARY  24|Friday, 9TH february|Fri Feb|12 am A.M.]
to_char('2021-01-03'::date, 'IYYY-IW-ID IDDD DDD D W WW Q CC J RM|Y,YYY') -- text [2020-53-7 371 003 1 1 01 1 21 2459218 I   |2,021]
to_char('0044-03-15 BC'::timestamp, 'YYYY BC CC \"x\" "Y\"Y"') -- text [0044 BC -01 "x" Y"Y]
to_char('infinity'::timestamp, 'YYYY') -- text NULL
to_char('2021-01-03'::date, '') -- text NULL
to_char('-1 year -2 mons -3 days -28:05:06'::interval, 'YYYY MM DD HH24 HH12 MI SS RM') -- text [-0001 -02 -3 -28 -04 -05 -06 XI  ]
to_char('13:05'::time, 'HH:MI PM') -- text [01:05 PM]
to_char('1 day'::interval, 'Day') -- 22007
to_char('1 day'::interval, 'IW') -- refused
to_date('05 Dec 2000', 'DD Mon YYYY') -- date [2000-12-05]
to_date('20001205', 'YYYYMMDD') -- date [2000-12-05]
to_date(' 2000///12  5', 'YYYY-MM-DD') -- 22007
to_date('2000/JUN', 'FXYYYY MON') -- date [2000-06-01]
to_date('5/12/69', 'DD/MM/YY') -- date [2069-12-05]
to_date('2006-42-4', 'IYYY-IW-ID') -- date [2006-10-19]
to_date('2024-060', 'YYYY-DDD') -- date [2024-02-29]
to_date('20 99', 'CC YY') -- date [1999-01-01]
to_date('44th XII BC', 'YYYYth RM BC') -- date [0044-12-01 BC]
to_date('2023-02-29', 'YYYY-MM-DD') -- 22008
to_date('2023-xx', 'YYYY-MM') -- 22007
to_date('2023-01 02', 'YYYY-MM MM') -- 22007
to_date('2023 5', 'YYYY IW') -- 22007
to_timestamp('2020-01-01 12:00:01.3 AM', 'YYYY-MM-DD HH:MI:SS.MS AM') -- timestamptz [2020-01-01 00:00:01.3+00]
to_timestamp('2020-01-01 13:00', 'YYYY-MM-DD HH:MI') -- 22007
to_timestamp('2020-01-01 10:00 -03:30', 'YYYY-MM-DD HH24:MI TZH:TZM') -- timestamptz [2020-01-01 13:30:00+00]
to_timestamp('2020-01-01 10:00:00.567', 'YYYY-MM-DD HH24:MI:SS.FF2') -- timestamptz [2020-01-01 10:00:00.57+00]
to_timestamp('2020 UTC', 'YYYY TZ') -- 0A000

-- Numbers.
to_char(- 0.1, '99.99') -- text [  -.10]
to_char(- 0.1, 'FM9.99') -- text [-.1]
to_char(0.1, 'FM90.90') -- text [0.10]
to_char(12, 'FM0999.9') -- text [0012.]
to_char(0, 'FM9.9') -- text [0.]
to_char(1234567.895, '9G999G999D99') -- text [ 1,234,567.90]
to_char(485, '9,999') -- text [   485]
to_char(12345, '999.9') -- text [ ###.#]
to_char(- 485, '999S') -- text [485-]
to_char(485, 'S9999') -- text [ +485]
to_char(- 485, '9999PR') -- text [ <485>]
to_char(- 485, 'MI9999') -- text [- 485]
to_char(485, 'FM999MI') -- text [485]
to_char(485, '9SG99') -- text [4+85]
to_char(485, 'L999 "in all"') -- text [  485 in all]
to_char(482, '999th') -- text [ 482nd]
to_char(485, 'FMRN') -- text [CDLXXXV]
to_char(12.45, '99V9') -- text [ 125]
to_char(0.0004859, '9.99EEEE') -- text [ 4.86e-04]
to_char(2.5::float8, '9') -- text [ 2]
to_char(1234.5678::float4, '9999.9999') -- text [ 1234.57]
to_char('nan'::float8, '9999.9') -- text [  NaN]
to_char(1, '9.9.9') -- 42601
to_char(1, 'S9MI') -- 42601
to_number('12,454.8-', '99G999D9S') -- numeric [-12454.8]
to_number('<12.50>', '99.99PR') -- numeric [-12.50]
to_number('$1,234.567', 'L9,999.99') -- numeric [1234.56]
to_number('1234', '99V99') -- numeric [12.3400000000000000]
to_number('abc', '999') -- 22P02
to_number('1234', '9.999') -- 22003
to_number('XIV', 'RN') -- 0A000

SET TimeZone = 'Asia/Kolkata'
to_char('2024-02-09 00:00Z'::timestamptz, 'HH24:MI TZ tz OF TZH TZM') -- text [05:30 IST ist +05:30 +05 30]
to_timestamp('2020-01-01', 'YYYY-MM-DD') -- timestamptz [2020-01-01 00:00:00+05:30]
to_char(0, 'FM9,.9') -- text [0.]
