//! The figures of one scrape, as plain data.

use std::collections::BTreeMap;

use millrace_engine::meters::Histogram;

pub type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
pub enum Value {
    Number(f64),
    /// The sum in seconds, and the [buckets](Histogram::buckets).
    Histogram(f64, Vec<(f64, u64)>),
}

#[derive(Debug, Default)]
pub struct Family {
    pub help: &'static str,
    /// Its name is then served with `_total` after it.
    pub is_counter: bool,
    pub series: BTreeMap<Labels, Value>,
}

impl Family {
    /// For one with no labels.
    pub fn set(&mut self, value: impl Into<f64>) {
        self.series.insert(Labels::new(), Value::Number(value.into()));
    }

    /// Here and in the next, figures with the same labels become one series.
    pub fn add<const N: usize>(&mut self, labels: [(&'static str, &str); N], value: impl Into<f64>) {
        self.merge(labels, value.into(), |sum, more| sum + more);
    }

    pub fn merge<const N: usize>(&mut self, labels: [(&'static str, &str); N], new: f64, join: fn(f64, f64) -> f64) {
        let labels = labels.map(|(key, text)| (key, text.to_owned())).into();
        let value = match self.series.get(&labels) {
            Some(Value::Number(old)) => join(*old, new),
            _ => new,
        };
        self.series.insert(labels, Value::Number(value));
    }

    pub fn put(&mut self, labels: Labels, histogram: &Histogram) {
        self.series.insert(labels, Value::Histogram(histogram.total_seconds(), histogram.buckets()));
    }
}

#[derive(Debug, Default)]
pub struct Page {
    pub families: BTreeMap<&'static str, Family>,
}

impl Page {
    fn family(&mut self, name: &'static str, help: &'static str, is_counter: bool) -> &mut Family {
        self.families.entry(name).or_insert_with(|| Family { help, is_counter, series: BTreeMap::new() })
    }

    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, false)
    }

    pub fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, true)
    }

    pub fn histogram(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, false)
    }

    pub fn extend(&mut self, other: Self) {
        for (name, family) in other.families {
            self.family(name, family.help, family.is_counter).series.extend(family.series);
        }
    }
}
