//! The functions that need the session or the catalog.

pub mod definitions;
mod names;
mod privileges;
mod session;
mod sizes;

use std::sync::Arc;

use millrace_functions::{Call, Library, Output};
use millrace_types::{Result, reg};

use super::model::Model;
use crate::query::Env;

/// They share one [`Model`], which is made only if one of them asks for it.
pub fn functions(env: &Env, library: &mut Library) {
    let mut shelf = Shelf { library, model: Arc::new(Model::new(Arc::new(env.clone()))) };
    for add in [session::add, names::add, definitions::add, privileges::add, sizes::add] {
        add(&mut shelf);
    }
    crate::sequences::functions(env, library);
}

pub struct Shelf<'a> {
    library: &'a mut Library,
    model: Arc<Model>,
}

impl Shelf<'_> {
    fn add<T: Output>(
        &mut self,
        signature: &'static str,
        body: impl Fn(&Model, &Call<'_>) -> Result<T> + Send + Sync + 'static,
    ) {
        let model = self.model.clone();
        self.library.add(signature, move |call| body(&model, call));
    }

    fn add_each<T: Output>(
        &mut self,
        signatures: &[&'static str],
        body: impl Fn(&Model, &Call<'_>) -> Result<T> + Clone + Send + Sync + 'static,
    ) {
        signatures.iter().for_each(|signature| self.add(signature, body.clone()));
    }
}

fn oid(call: &Call<'_>, index: usize) -> Result<u32> {
    reg::oid(call.bytes(index)?)
}
