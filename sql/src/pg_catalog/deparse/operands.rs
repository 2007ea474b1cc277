//! A printed expression, and the casts and parentheses that it gets as part of another.

use millrace_functions::{Argument, BUILTINS, common_type, resolve};
use millrace_types::{Scalar, Type, format_text, parse_text};

use super::Printer;
use crate::pg_catalog::types::written;

pub const BOOL: Type = Type::of(Scalar::Bool);
const UNKNOWN: Type = Type::of(Scalar::Unknown);

#[derive(Clone, PartialEq)]
pub enum Form {
    Atom,
    /// With its name.
    Column(String),
    /// A query in parentheses.
    Query,
    /// A quoted literal or NULL that has no type yet.
    Literal(Option<String>),
    Product,
    Sum,
    /// Any other operator, or a test.
    Operator,
    /// A comparison with ANY or ALL, or something else that always has parentheses inside another.
    Loose,
    Not,
    And,
    Or,
}

/// Its text has no parentheses around it.
#[derive(Clone)]
pub struct Shown {
    pub text: String,
    pub ty: Option<Type>,
    pub form: Form,
}

pub fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl Shown {
    pub fn new(text: impl Into<String>, ty: impl Into<Option<Type>>, form: Form) -> Self {
        Self { text: text.into(), ty: ty.into(), form }
    }

    pub fn literal(text: Option<&str>) -> Self {
        Self::new(text.map_or_else(|| "NULL".into(), string), UNKNOWN, Form::Literal(text.map(str::to_owned)))
    }

    /// A number stands bare only if it reads back with the same type.
    pub fn constant(text: &str, ty: Type) -> Self {
        let is_unsigned = text.starts_with(|c: char| c.is_ascii_digit());
        let text = match ty.scalar {
            Scalar::Bool if !ty.is_array => (text == "t").to_string(),
            Scalar::Int4 if is_unsigned => text.into(),
            Scalar::Numeric(None) | Scalar::ExactNumeric if is_unsigned && text.contains('.') => text.into(),
            _ => format!("{}::{}", string(text), written(ty)),
        };
        Self::new(text, ty, Form::Atom)
    }

    fn is_compound(&self) -> bool {
        !matches!(self.form, Form::Atom | Form::Column(_) | Form::Query | Form::Literal(_))
    }
}

pub fn common(all: &[Shown]) -> Option<Type> {
    common_type(all.iter().map(|shown| shown.ty).collect::<Option<Vec<_>>>()?).ok()
}

impl Printer<'_> {
    /// As it stands alone, or between commas.
    pub(super) fn whole(&self, shown: Shown) -> String {
        if shown.is_compound() && !self.is_pretty { format!("({})", shown.text) } else { shown.text }
    }

    pub(super) fn list(&self, all: impl IntoIterator<Item = Shown>) -> String {
        Vec::from_iter(all.into_iter().map(|shown| self.whole(shown))).join(", ")
    }

    pub(super) fn operand(&self, shown: Shown, parent: &Form, is_first: bool) -> String {
        use Form::*;
        let is_clear = match (&shown.form, parent) {
            (Product, Sum) | (Product | Sum | Operator, Not | And | Or) | (Not | And, And | Or) | (Or, Or) => true,
            (Product, Product) | (Sum, Sum) => is_first,
            _ => false,
        };
        if shown.is_compound() && !(is_clear && self.is_pretty) { format!("({})", shown.text) } else { shown.text }
    }

    /// Gives a literal its type.
    pub(super) fn settle(&self, shown: Shown, ty: Type) -> Shown {
        self.settle_exactly(shown, ty.bare())
    }

    fn settle_exactly(&self, shown: Shown, ty: Type) -> Shown {
        let (context, mut bytes, mut normal) = (&self.model.env.context, Vec::new(), Vec::new());
        let read_as = if ty.scalar == Scalar::Numeric(None) { Type { scalar: Scalar::ExactNumeric, ..ty } } else { ty };
        match &shown.form {
            Form::Literal(None) => Shown::new(format!("NULL::{}", written(ty)), ty, Form::Atom),
            Form::Literal(Some(text)) => {
                // Words such as 'now' have no lasting value.
                let is_kept = ty.is_string() || text.starts_with(char::is_alphabetic) && ty != BOOL;
                let printed = parse_text(read_as, text, context, &mut bytes)
                    .and_then(|()| format_text(read_as, &bytes, context, &mut normal));
                Shown::constant(
                    if is_kept || printed.is_err() { text } else { str::from_utf8(&normal).unwrap_or(text) },
                    ty,
                )
            }
            _ => shown,
        }
    }

    pub(super) fn cast(&self, shown: Shown, ty: Type) -> Shown {
        let text = match shown.form {
            Form::Literal(_) => return self.settle_exactly(shown, ty),
            _ if shown.ty == Some(ty) => return shown,
            _ if self.is_pretty => self.operand(shown, &Form::Atom, true),
            _ => format!("({})", self.whole(shown)),
        };
        Shown::new(format!("{text}::{}", written(ty)), ty, Form::Atom)
    }

    /// Shows the cast that would be made without being asked for.
    pub(super) fn coerce(&self, shown: Shown, ty: Option<Type>) -> Shown {
        match shown.ty.zip(ty) {
            Some((from, to)) if from.oid() != to.oid() => self.cast(shown, to.bare()),
            _ => shown,
        }
    }

    /// The arguments as the function takes them, and the type that it gives.
    pub(super) fn apply(&self, name: &str, arguments: Vec<Shown>) -> (Vec<Shown>, Option<Type>) {
        let typed =
            arguments.iter().map(|shown| Some(Argument { name: None, ty: shown.ty? })).collect::<Option<Vec<_>>>();
        let Some(resolved) = typed.and_then(|typed| resolve(name, BUILTINS.named(name), &typed).ok()) else {
            return (arguments, None);
        };
        let is_operator = !name.starts_with(char::is_alphabetic);
        let mixes = is_operator && is_one_family(&arguments);
        let types = resolved.arguments.iter().map(|(_, ty)| Some(*ty).filter(|_| !mixes));
        (arguments.into_iter().zip(types).map(|(shown, ty)| self.coerce(shown, ty)).collect(), Some(resolved.result))
    }

    pub(super) fn compared(&self, both: [Shown; 2]) -> [Shown; 2] {
        let ty = common(&both).filter(|_| !is_one_family(&both)).map(|ty| match ty.scalar {
            Scalar::Varchar(_) if !ty.is_array => Type::TEXT,
            Scalar::Float4 if both.iter().all(|shown| shown.ty != Some(UNKNOWN)) => Scalar::Float8.into(),
            _ => ty,
        });
        let is_float = |shown: &Shown| shown.ty.is_some_and(|ty| ty.scalar.is_float());
        both.map(|shown| if is_float(&shown) { shown } else { self.coerce(shown, ty) })
    }
}

/// Whether Postgres has operators between these types as they are.
fn is_one_family(all: &[Shown]) -> bool {
    let is_instant = |scalar| matches!(scalar, Scalar::Date | Scalar::Timestamp(_) | Scalar::Timestamptz(_));
    let is_name = |scalar| matches!(scalar, Scalar::Name | Scalar::Text);
    let families: [fn(Scalar) -> bool; 4] = [Scalar::is_integer, Scalar::is_float, is_instant, is_name];
    families.iter().any(|is_of| all.iter().all(|shown| shown.ty.is_some_and(|ty| is_of(ty.scalar))))
}
