//! Tests of the whole program. They are one binary, since each would take as long to link as the server does.

mod access;
mod backup;
mod cli;
mod cluster;
mod concurrency;
mod connectors;
mod console;
mod driver;
mod faults;
mod formats;
mod groups;
mod history;
mod import;
mod limits;
mod memory;
mod monitoring;
mod node;
mod objects;
mod protocol;
mod s3;
mod security;
mod sql;
mod tables;
mod wire;
