//! Takes the rows of a query as they are read, cell by cell, so that no value is copied on the way.

use super::cell::Cell;
use super::packed;
use crate::base::StepError;

pub trait RowSink: Send {
    /// Takes a row's next cell. `column` counts from 0.
    fn cell(&mut self, column: usize, cell: Cell<'_>) -> Result<(), StepError>;

    fn end_row(&mut self) -> Result<(), StepError>;
}

/// Takes a row as bytes.
pub type TakeRow<'a> = &'a mut (dyn FnMut(&[u8]) -> Result<(), StepError> + Send);

/// Hands each row on as its packed cells.
pub struct Packer<'a> {
    row: Vec<u8>,
    take: TakeRow<'a>,
}

impl<'a> Packer<'a> {
    pub fn new(take: TakeRow<'a>) -> Self {
        Self { row: Vec::new(), take }
    }
}

impl RowSink for Packer<'_> {
    fn cell(&mut self, _: usize, cell: Cell<'_>) -> Result<(), StepError> {
        packed::pack(cell, &mut self.row);
        Ok(())
    }

    fn end_row(&mut self) -> Result<(), StepError> {
        (self.take)(&self.row)?;
        self.row.clear();
        Ok(())
    }
}
