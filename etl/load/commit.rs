//! How the transaction of a load or a sync begins and ends.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::db::Database;
use crate::db::receipts::Receipt;
use crate::formats::error::Result;

#[derive(Clone, Copy)]
pub enum Commit<'a> {
    /// Once only, however often it is attempted.
    With(&'a Receipt),
    Plain,
    Never,
}

impl Commit<'_> {
    /// Starts the transaction, unless an earlier attempt has committed it. Then it returns that one's outcome.
    pub async fn begin<T: DeserializeOwned>(self, database: &mut Database) -> Result<Option<T>> {
        Ok(match self {
            Self::With(receipt) => receipt.begin(database).await?,
            Self::Plain | Self::Never => database.begin().await.map(|()| None)?,
        })
    }

    pub async fn end(self, database: &mut Database, outcome: &(impl Serialize + Sync)) -> Result<()> {
        Ok(match self {
            Self::With(receipt) => receipt.commit(database, outcome).await,
            Self::Plain => database.commit().await,
            Self::Never => database.rollback().await,
        }?)
    }
}
