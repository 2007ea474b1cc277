use crate::*;
use async_trait::async_trait;
use millrace_types::Result;
pub struct KafkaSink;
pub struct KafkaSource;
impl KafkaSink {
    pub fn new(_: &Options, _: &Table) -> Result<Self> {
        Ok(Self)
    }
}
impl KafkaSource {
    pub fn new(_: &Options, _: &Table) -> Result<Self> {
        Ok(Self)
    }
}
#[async_trait]
impl Sink for KafkaSink {
    async fn open(&mut self) -> Result<()> {
        todo!()
    }
    async fn write(&mut self, _: &Batch<'_>) -> Result<Delivery> {
        todo!()
    }
}
#[async_trait]
impl Source for KafkaSource {
    async fn locate(&mut self, _: Start) -> Result<Vec<u64>> {
        todo!()
    }
    async fn read(&mut self, _: &Wanted) -> Result<Arrivals> {
        todo!()
    }
}
