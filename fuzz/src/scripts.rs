//! Seeds from the scripts in `tests/sql`.

use std::collections::BTreeSet;

pub fn statements() -> BTreeSet<String> {
    let mut statements = BTreeSet::new();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/sql")).unwrap() {
        let path = file.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "slt") {
            continue;
        }
        for record in std::fs::read_to_string(path).unwrap().split("\n\n") {
            let lines = record.lines().skip_while(|line| !line.starts_with("statement") && !line.starts_with("query"));
            statements.insert(lines.skip(1).take_while(|line| *line != "----").collect::<Vec<_>>().join("\n"));
        }
    }
    statements
}

/// What the statements have between single quotes.
pub fn literals() -> BTreeSet<String> {
    statements().iter().flat_map(|statement| statement.split('\'').skip(1).step_by(2)).map(str::to_owned).collect()
}
