//! The catalogs about the server: its database, role, settings and sessions.

use millrace_functions::Array;
use millrace_types::Result;

use super::model::Model;
use super::sheet::{Sheet, row, set};
use super::{DATABASE_OID, Fill};

pub const TABLESPACE: (u32, &str) = (1663, "pg_default");
pub const LANGUAGE: (u32, &str) = (12, "internal");

pub const FILLS: &[Fill] = &[
    ("pg_database", |_, sheet| with_oid(sheet, DATABASE_OID)),
    ("pg_tablespace", |_, sheet| sheet.set("spcname", TABLESPACE.1).and(with_oid(sheet, TABLESPACE.0))),
    ("pg_language", |_, sheet| sheet.set("lanname", LANGUAGE.1).and(with_oid(sheet, LANGUAGE.0))),
    ("pg_authid", as_declared),
    ("pg_roles", as_declared),
    ("pg_shadow", as_declared),
    ("pg_user", as_declared),
    ("pg_settings", settings),
    ("pg_stat_activity", activity),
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

/// This node's sessions.
fn activity(model: &Model, sheet: &mut Sheet) -> Result<()> {
    let env = &model.env;
    let mut pids = Vec::from_iter(env.database.sessions.lock().keys().copied());
    pids.sort_unstable();
    for pid in pids {
        if pid == env.identity.pid {
            set!(sheet, application_name = env.show("application_name")?.1, state = "active");
        }
        row!(sheet, datid = DATABASE_OID, pid = pid);
    }
    Ok(())
}

fn database_statistics(model: &Model, sheet: &mut Sheet) -> Result<()> {
    row!(sheet, datid = DATABASE_OID, numbackends = model.env.database.sessions.lock().len());
    Ok(())
}
