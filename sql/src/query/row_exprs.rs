//! Expressions over single rows, evaluated a batch at a time: defaults, checks, assignments and RETURNING.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::SelectItem;
use millrace_types::tuple::{self, Rows, RowsBuilder};
use millrace_types::{Column, Result, Type};

use super::quick::{self, Quick};
use super::{COPIES, Env};
use crate::columnar::{self, ColumnBuilder, Encoder};
use crate::compute::{Program, Values};
use crate::semantics::Binder;

/// A field of the input rows that the expressions may name.
#[derive(Clone, Debug)]
pub struct Input {
    pub column: Column,
    pub index: usize,
    /// `*` leaves it out.
    pub is_hidden: bool,
}

/// The inputs, by the names that qualify them.
pub type Relations = [(String, Vec<Input>)];

#[derive(Debug)]
pub struct RowExprs {
    pub columns: Arc<[Column]>,
    /// The inputs that are read.
    pub used: Vec<Input>,
    /// It holds values of this run of the statement, and must be compiled again for the next.
    pub is_momentary: bool,
    pub is_volatile: bool,
    form: Form,
}

#[derive(Debug)]
enum Form {
    /// The indexes of plain fields. Evaluating these cannot fail, unless repeats of one take too much memory.
    Fields(Vec<usize>),
    Quick(Vec<Quick>),
    Computed(Vec<Program>),
}

impl RowExprs {
    /// `targets` are the types that untyped literals in the list take.
    pub fn compile(env: &Env, relations: &Relations, items: Vec<SelectItem>, targets: &[Type]) -> Result<Self> {
        if let Some((exprs, columns, used)) = quick::recognize(env, relations, &items, targets) {
            let fields: Option<_> = exprs.iter().map(Quick::as_field).collect();
            let form = fields.map_or(Form::Quick(exprs), Form::Fields);
            return Ok(Self { columns: columns.into(), used, is_momentary: false, is_volatile: false, form });
        }
        let mut binder = Binder::new(env);
        let list = binder.bind_row(relations, &items, targets)?;
        let columns: Vec<_> = list.iter().map(|(name, expr)| expr.column(name)).collect();
        let read: Vec<_> = list.iter().flat_map(|(_, expr)| expr.free().into_keys()).collect();
        let inputs = relations
            .iter()
            .flat_map(|(_, inputs)| inputs)
            .filter(|input| read.contains(&input.index))
            .cloned()
            .collect();
        let is_volatile = list.iter().any(|(_, expr)| expr.is_volatile());
        let form = match list.iter().map(|(_, expr)| expr.id()).collect() {
            Some(indexes) => Form::Fields(indexes),
            None => {
                let (mut meter, mut programs) = (env.database.queries.meter("constants"), Vec::new());
                for (_, expr) in &list {
                    meter.add(programs.push_mut(Program::new(expr, &env.context)?).constant_bytes)?;
                }
                Form::Computed(programs)
            }
        };
        Ok(Self { columns: columns.into(), used: inputs, is_momentary: binder.is_momentary, is_volatile, form })
    }

    pub fn can_fail(&self) -> bool {
        let Form::Fields(indexes) = &self.form else { return true };
        indexes.iter().enumerate().any(|(place, index)| indexes[..place].contains(index))
    }

    /// The fields that it gives, if it only picks some, and none twice.
    pub fn picked_fields(&self) -> Option<&[usize]> {
        if let Form::Fields(indexes) = &self.form
            && !self.can_fail()
        {
            Some(indexes)
        } else {
            None
        }
    }

    pub fn evaluate(&self, env: &Env, rows: &Rows) -> Result<Rows> {
        let (mut fields, mut output) = (Vec::new(), RowsBuilder::default());
        let mut meter = env.database.queries.meter("a select list");
        let programs = match &self.form {
            Form::Computed(programs) => programs,
            Form::Quick(exprs) => return quick::evaluate(env, exprs, rows),
            Form::Fields(indexes) => {
                let repeats = self.can_fail();
                for row in rows.iter() {
                    tuple::split(row, &mut fields)?;
                    if repeats {
                        meter.add(indexes.iter().filter_map(|index| fields[*index]).map(<[u8]>::len).sum())?;
                    }
                    output.push(indexes.iter().map(|index| fields[*index]));
                }
                return Ok(output.finish());
            }
        };
        let mut builders = Vec::from_iter(
            self.used.iter().map(|input| ColumnBuilder::new(input.column.ty, env.context.zone, rows.len())),
        );
        for row in rows.iter() {
            tuple::split(row, &mut fields)?;
            builders.iter_mut().zip(&self.used).try_for_each(|(builder, input)| builder.push(fields[input.index]))?;
        }
        let arrays = builders.into_iter().map(ColumnBuilder::finish).collect::<Result<Vec<_>>>()?;
        let array = |(id, _): &(usize, Type)| {
            Some(Values::each(arrays[self.used.iter().position(|input| input.index == *id)?].clone()))
        };
        let encoder = |(program, column): (&Program, &Column)| {
            let (inputs, before) = (program.inputs.iter().filter_map(array).collect(), meter.bytes());
            let values = program.run(inputs, rows.len(), &mut |_, bytes| meter.cover(before + COPIES * bytes))?;
            Encoder::new(&values, column.ty)
        };
        let encoders = programs.iter().zip(self.columns.iter()).map(encoder).collect::<Result<Vec<_>>>()?;
        columnar::encode_rows(&encoders, rows.len())
    }
}
