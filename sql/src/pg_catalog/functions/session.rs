//! Functions about the session and the server.

use millrace_functions::{Array, Call};
use millrace_types::time::timestamp_from_unix;
use millrace_types::{Result, SqlState};
use tokio::runtime::Handle;

use super::{Shelf, oid};
use crate::dialect::PG_TEMP;
use crate::peers::Question;
use crate::pg_catalog::model::Model;
use crate::pg_catalog::server::TABLESPACE;
use crate::session::{SERVER_VERSION, Severity};

/// By their numbers.
const ENCODINGS: &str = "SQL_ASCII EUC_JP EUC_CN EUC_KR EUC_TW EUC_JIS_2004 UTF8 MULE_INTERNAL LATIN1 LATIN2 LATIN3 \
    LATIN4 LATIN5 LATIN6 LATIN7 LATIN8 LATIN9 LATIN10 WIN1256 WIN1258 WIN866 WIN874 KOI8R WIN1251 WIN1252 ISO_8859_5 \
    ISO_8859_6 ISO_8859_7 ISO_8859_8 WIN1250 WIN1253 WIN1254 WIN1255 WIN1257 KOI8U SJIS BIG5 GBK UHC GB18030 JOHAB \
    SHIFT_JIS_2004";

pub fn add(shelf: &mut Shelf<'_>) {
    shelf.add("version() -> text", |_, _| {
        Ok(format!("PostgreSQL {SERVER_VERSION} (Millrace {})", env!("CARGO_PKG_VERSION")))
    });
    shelf.add_each(&["current_database() -> name", "current_catalog() -> name"], |model, _| {
        Ok(model.env.identity.database.clone())
    });
    shelf.add_each(&["current_user() -> name", "current_role() -> name", "user() -> name"], |model, _| {
        Ok(model.env.catalog.role_name(model.env.catalog.role))
    });
    shelf.add("session_user() -> name", |model, _| Ok(model.env.catalog.role_name(model.env.settings.session_role)));
    shelf.add("current_schema() -> name", |model, _| {
        Ok(model.env.catalog.path(false).next().map(|namespace| namespace.name.to_owned()))
    });
    shelf.add("current_schemas(bool) -> name[]", |model, call| {
        let mut names = Vec::new();
        for name in model.env.catalog.path(call.bool(0)?).map(|namespace| namespace.name.to_owned()) {
            names.extend((!names.contains(&name)).then_some(name));
        }
        Ok(Array(names))
    });
    shelf.add("current_setting(text, bool = false) -> text", |model, call| {
        match model.env.show(&call.text(0)?.to_ascii_lowercase()) {
            Err(_) if call.bool(1)? => Ok(None),
            shown => Ok(Some(shown?.1)),
        }
    });
    shelf.add("pg_backend_pid() -> int4", |model, _| Ok(model.env.identity.pid));
    shelf.add("pg_my_temp_schema() -> oid", |model, _| Ok(model.env.catalog.namespace(PG_TEMP).map_or(0, |it| it.oid)));
    shelf.add("pg_is_other_temp_schema(oid) -> bool", |model, call| {
        let (catalog, oid) = (&model.env.catalog, oid(call, 0)?);
        Ok(model.namespace(oid).is_none() && catalog.namespaces().any(|it| it.oid == oid))
    });
    shelf.add("pg_get_userbyid(oid) -> name", |model, call| Ok(model.env.catalog.role_name(oid(call, 0)?)));
    shelf.add("pg_postmaster_start_time() -> timestamptz", |model, _| {
        Ok(timestamp_from_unix(model.env.database.started_at))
    });
    // A sink has no session, and a transaction for each statement.
    shelf.add("statement_timestamp() -> timestamptz", |model, _| {
        let session = model.env.database.sessions.lock().get(&model.env.identity.pid).cloned();
        let since = session.and_then(|session| session.activity.lock().query_since);
        Ok(since.map_or(model.env.context.now, |since| timestamp_from_unix(since).max(model.env.context.now)))
    });
    // Every node takes writes.
    shelf.add("pg_is_in_recovery() -> bool", |_, _| Ok(false));
    // No advisory lock can be taken, so none is held. Pools call this to reset a connection.
    shelf.add("pg_advisory_unlock_all() -> void", |_, _| Ok(()));
    shelf.add("pg_tablespace_location(oid) -> text", |_, call| Ok((oid(call, 0)? == TABLESPACE.0).then_some("")));
    shelf.add("pg_encoding_to_char(int4) -> name", |_, call| {
        Ok(usize::try_from(call.int(0)?).ok().and_then(|number| ENCODINGS.split(' ').nth(number)).unwrap_or_default())
    });
    shelf.add("pg_char_to_encoding(name) -> int4", |_, call| {
        let key = |name: &str| name.replace(['-', '_'], "").to_ascii_uppercase();
        let wanted = key(call.text(0)?);
        Ok(ENCODINGS.split(' ').position(|name| key(name) == wanted).map_or(-1, |number| number as i32))
    });
    shelf.add("pg_client_encoding() -> name", |model, _| Ok(model.env.show("client_encoding")?.1));
    shelf.add("getdatabaseencoding() -> name", |model, _| Ok(model.env.show("server_encoding")?.1));
    shelf.add("volatile pg_terminate_backend(int8) -> bool", |model, call| signal(model, call, Question::Terminate));
    shelf.add("volatile pg_cancel_backend(int8) -> bool", |model, call| signal(model, call, Question::Cancel));
}

/// For a volatile function, which only a query's own threads call.
pub fn wait<T>(work: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| Handle::current().block_on(work))
}

/// Reaches a session on any node.
fn signal(model: &Model, call: &Call<'_>, question: fn(i32, u32) -> Question) -> Result<bool> {
    let (env, pid) = (&model.env, call.int(0)?);
    let is_found =
        i32::try_from(pid).map_or(Ok(false), |pid| wait(env.database.ask_peers(question(pid, env.catalog.role))))?;
    if !is_found {
        env.notices.push(Severity::Warning, SqlState::WARNING.error(format!("PID {pid} is not a Millrace session")));
    }
    Ok(is_found)
}
