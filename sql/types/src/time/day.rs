//! The Gregorian calendar, for any year.

use chrono::{Datelike, NaiveDate};

use super::MICROS_PER_DAY;

const DAYS_FROM_YEAR_ONE: i64 = 730_120;
/// The calendar repeats after 400 years, which carries chrono's arithmetic past its own range.
pub(super) const DAYS_PER_CYCLE: i64 = 146_097;

#[rustfmt::skip]
pub const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

#[derive(Clone, Copy, Debug)]
pub struct Day {
    /// Counted from 2000-01-01, as a `date` is.
    pub number: i64,
    /// The year before 1 is 0.
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Day {
    pub const UNIX_EPOCH: i64 = -10_957;
    pub const JULIAN_EPOCH: i64 = -2_451_545;

    pub fn numbered(number: i64) -> Self {
        let in_cycle = number.rem_euclid(DAYS_PER_CYCLE) + DAYS_FROM_YEAR_ONE;
        let date = NaiveDate::from_num_days_from_ce_opt(in_cycle as i32).expect("a day between 2000 and 2400");
        let year = i64::from(date.year()) + number.div_euclid(DAYS_PER_CYCLE) * 400;
        Self { number, year, month: date.month().into(), day: date.day().into() }
    }

    pub fn of(timestamp: i64) -> Self {
        Self::numbered(timestamp.div_euclid(MICROS_PER_DAY))
    }

    /// If there is such a day.
    pub fn number_of(year: i64, month: i64, day: i64) -> Option<i64> {
        let date = NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, month.try_into().ok()?, day.try_into().ok()?)?;
        let cycles = year.div_euclid(400).checked_mul(DAYS_PER_CYCLE)?;
        cycles.checked_add(i64::from(date.num_days_from_ce()) - DAYS_FROM_YEAR_ONE)
    }

    /// The number of a month's first day. Months outside 1 to 12 run on into other years.
    pub fn first_of(year: i64, month: i64) -> i64 {
        Self::number_of(year + (month - 1).div_euclid(12), (month - 1).rem_euclid(12) + 1, 1).unwrap_or(i64::MAX)
    }

    pub fn days_in_month(year: i64, month: i64) -> i64 {
        Self::first_of(year, month + 1) - Self::first_of(year, month)
    }

    /// The number of the same day of that month, or of its last.
    pub fn months_later(self, months: i64) -> i64 {
        let month = self.month + months;
        Self::first_of(self.year, month) + self.day.min(Self::days_in_month(self.year, month)) - 1
    }

    pub fn of_year(self) -> i64 {
        self.number - Self::first_of(self.year, 1) + 1
    }

    /// Monday is 1 and Sunday 7.
    pub fn iso_weekday(self) -> i64 {
        (self.number + 5).rem_euclid(7) + 1
    }

    /// The number of the Monday that starts its week.
    pub fn monday(self) -> i64 {
        self.number - self.iso_weekday() + 1
    }

    /// The year and the week. A week belongs to the year of its Thursday.
    pub fn iso_week(self) -> (i64, i64) {
        let thursday = Self::numbered(self.monday() + 3);
        (thursday.year, (thursday.of_year() - 1) / 7 + 1)
    }
}
