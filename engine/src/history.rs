//! A log's list of history files. Whoever converts writes the files; the log says which of them count.

use std::sync::Arc;

use crate::log::{Control, HistoryFile};
use crate::{Engine, Epoch, LogId, Offset, Result, SECOND};

impl Engine {
    /// Records that history reaches `end_offset`, if this node still leads in `epoch`. The file must be durable already.
    pub async fn publish_history(
        &self,
        id: LogId,
        epoch: Epoch,
        end_offset: Offset,
        file: Option<HistoryFile>,
    ) -> Result<()> {
        let control = Control::Publish { end_offset, file };
        self.append_step(id, epoch, |log, tail| self.append_control(log, tail, epoch, &control)).await
    }

    /// Likewise puts one file in place of some adjacent ones.
    pub async fn publish_merge(&self, id: LogId, epoch: Epoch, replaced: Vec<String>, file: HistoryFile) -> Result<()> {
        let control = Control::Merge { replaced, file };
        self.append_step(id, epoch, |log, tail| self.append_control(log, tail, epoch, &control)).await
    }

    /// Which of a log's history files, each with its first offset, can never be read. None of them may be published
    /// any more by whoever wrote it. `epoch` is the one in which this node leads the log, or None if its topic is gone.
    pub async fn orphans(
        self: &Arc<Self>,
        id: LogId,
        epoch: Option<Epoch>,
        mut files: Vec<(Offset, String)>,
    ) -> Result<Vec<String>> {
        let mut now = None;
        if let Some(epoch) = epoch {
            // Another replica may have an entry that publishes one of them, until it has taken one of this epoch.
            let published = self.lead(id, epoch, |log, tail| {
                self.append_control(log, tail, epoch, &Control::Lead { is_unclean: false })?;
                Ok(tail.when_published())
            });
            self.runtime.within(SECOND, published?.wait()).await.ok_or_else(|| self.not_leading(id))??;
            let state = self.lead(id, epoch, |_, tail| Ok(tail.published.clone()))?;
            // They may be all that is left of rows that the log has lost.
            if state.unclean_offset.is_some() || state.merges > 0 && !self.metadata().has_spread_merges(id, self.id()) {
                return Ok(Vec::new());
            }
            files.retain(|(_, name)| state.history.iter().all(|file| file.name != *name));
            // With no merges, one that lies beyond the trimmed part was never published, so no reader names it.
            if state.merges == 0 && files.iter().all(|(offset, _)| *offset >= state.start_offset) {
                return Ok(files.into_iter().map(|(_, name)| name).collect());
            }
            now = Some(state);
        }
        let held = self.held_anywhere().await?.remove(&id).unwrap_or_default();
        files.retain(|(offset, _)| !held.iter().any(|named| named.may_name_stray(*offset, now.as_deref())));
        Ok(files.into_iter().map(|(_, name)| name).collect())
    }
}
