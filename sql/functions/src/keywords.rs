//! The keywords of Postgres 15, and the quoting of names and strings.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use millrace_types::{Scalar, Type, record};

use crate::{Array, Library, Raw};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Unreserved,
    /// It may name a column, but not a function or a type.
    ColumnName,
    /// It may name a function or a type, but not a column.
    TypeOrFunctionName,
    Reserved,
}

const UNRESERVED: &str = "abort absolute access action add admin after aggregate also alter always asensitive \
    assertion assignment at atomic attach attribute backward before begin breadth by cache call called cascade \
    cascaded catalog chain characteristics checkpoint class close cluster columns comment comments commit committed \
    compression configuration conflict connection constraints content continue conversion copy cost csv cube current \
    cursor cycle data database day deallocate declare defaults deferred definer delete delimiter delimiters depends \
    depth detach dictionary disable discard document domain double drop each enable encoding encrypted enum escape \
    event exclude excluding exclusive execute explain expression extension external family filter finalize first \
    following force forward function functions generated global granted groups handler header hold hour identity if \
    immediate immutable implicit import include including increment index indexes inherit inherits inline input \
    insensitive insert instead invoker isolation key label language large last leakproof level listen load local \
    location lock locked logged mapping match matched materialized maxvalue merge method minute minvalue mode month \
    move name names new next nfc nfd nfkc nfkd no normalized nothing notify nowait nulls object of off oids old \
    operator option options ordinality others over overriding owned owner parallel parameter parser partial \
    partition passing password plans policy preceding prepare prepared preserve prior privileges procedural \
    procedure procedures program publication quote range read reassign recheck recursive ref referencing refresh \
    reindex relative release rename repeatable replace replica reset restart restrict return returns revoke role \
    rollback rollup routine routines rows rule savepoint schema schemas scroll search second security sequence \
    sequences serializable server session set sets share show simple skip snapshot sql stable standalone start \
    statement statistics stdin stdout storage stored strict strip subscription support sysid system tables \
    tablespace temp template temporary text ties transaction transform trigger truncate trusted type types uescape \
    unbounded uncommitted unencrypted unknown unlisten unlogged until update vacuum valid validate validator value \
    varying version view views volatile whitespace within without work wrapper write xml year yes zone";
const COLUMN_NAMES: &str = "between bigint bit boolean char character coalesce dec decimal exists extract float \
    greatest grouping inout int integer interval least national nchar none normalize nullif numeric out overlay \
    position precision real row setof smallint substring time timestamp treat trim values varchar xmlattributes \
    xmlconcat xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";
const TYPE_OR_FUNCTION_NAMES: &str = "authorization binary collation concurrently cross current_schema freeze \
    full ilike inner is isnull join left like natural notnull outer overlaps right similar tablesample verbose";
const RESERVED: &str = "all analyse analyze and any array as asc asymmetric both case cast check collate column \
    constraint create current_catalog current_date current_role current_time current_timestamp current_user default \
    deferrable desc distinct do else end except false fetch for foreign from grant group having in initially \
    intersect into lateral leading limit localtime localtimestamp not null offset on only or order placing primary \
    references returning select session_user some symmetric table then to trailing true union unique user using \
    variadic when where window with";
/// As the name of a result column, these must follow `AS`.
const NEED_AS: &str = "array as char character create day except fetch filter for from grant group having hour \
    intersect into isnull limit minute month notnull offset on order over overlaps precision returning second to \
    union varying where window with within without year";

pub static KEYWORDS: LazyLock<BTreeMap<&str, Category>> = LazyLock::new(|| {
    let lists = [
        (UNRESERVED, Category::Unreserved),
        (COLUMN_NAMES, Category::ColumnName),
        (TYPE_OR_FUNCTION_NAMES, Category::TypeOrFunctionName),
        (RESERVED, Category::Reserved),
    ];
    lists.into_iter().flat_map(|(words, category)| words.split(' ').map(move |word| (word, category))).collect()
});

/// Quotes a name only if it would not read back as it is.
pub fn quote_ident(name: &str) -> Cow<'_, str> {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && KEYWORDS.get(name).is_none_or(|category| *category == Category::Unreserved);
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")).into() }
}

pub fn quote_literal(text: &str) -> String {
    format!("{}'{}'", if text.contains('\\') { "E" } else { "" }, text.replace('\'', "''").replace('\\', "\\\\"))
}

pub(crate) fn add(library: &mut Library) {
    library.add("quote_ident(text) -> text", |call| Ok(quote_ident(call.text(0)?).into_owned()));
    library.add_each(&["quote_literal(text) -> text", "quote_literal(anyelement) -> text"], |call| {
        Ok(quote_literal(&call.cast_to_text(0)?))
    });
    library.add_each(&["lax quote_nullable(text) -> text", "lax quote_nullable(anyelement) -> text"], |call| {
        Ok(if call.is_null(0) { "NULL".into() } else { quote_literal(&call.cast_to_text(0)?) })
    });
    library.add(
        "pg_get_keywords() -> setof (word text, catcode \"char\", barelabel bool, catdesc text, baredesc text)",
        |_| Ok(Array(KEYWORDS.iter().map(|(word, category)| describe(word, *category)))),
    );
}

fn describe(word: &str, category: Category) -> Raw {
    let (code, description) = match category {
        Category::Unreserved => (b"U", "unreserved"),
        Category::ColumnName => (b"C", "unreserved (cannot be function or type name)"),
        Category::TypeOrFunctionName => (b"T", "reserved (can be function or type name)"),
        Category::Reserved => (b"R", "reserved"),
    };
    let is_bare = NEED_AS.split(' ').all(|listed| listed != word);
    Raw(record::encode([
        ("word", Type::TEXT, Some(word.as_bytes())),
        ("catcode", Scalar::Letter.into(), Some(code)),
        ("barelabel", Scalar::Bool.into(), Some(&[is_bare.into()])),
        ("catdesc", Type::TEXT, Some(description.as_bytes())),
        ("baredesc", Type::TEXT, Some(if is_bare { "can be bare label" } else { "requires AS" }.as_bytes())),
    ]))
}
