//! `POST /v1/index/compact`: frees the space of expired keys now, instead of within a day.

use super::{Admin, ApiError, Caller};
use crate::dedup::StoreSize;
use axum::Json;
use axum::extract::State;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const HAND_OVER_PATIENCE: Duration = Duration::from_secs(60);

/// Free the space of expired keys now, and show the size afterwards.
#[utoipa::path(post, path = "/v1/index/compact", operation_id = "compactIndex",
    responses((status = 200, body = StoreSize)))]
pub(super) async fn compact(State(admin): State<Arc<Admin>>, caller: Caller) -> Result<Json<StoreSize>, ApiError> {
    caller.record("compacting the index");
    let committer = admin.services.committer.clone();
    let end = committer.view().durable_offset();
    let started = Instant::now();
    committer.flush_index();
    while committer.index().covered_offset() < end {
        if started.elapsed() > HAND_OVER_PATIENCE {
            return Err(ApiError::unavailable("the index is not taking keys; see the server's log"));
        }
        sleep(Duration::from_millis(10)).await;
    }
    let compaction = super::blocking(move || {
        committer.index().with_store(&|| committer.log_state(), |store| store.compact().map(|()| store.size()))
    });
    Ok(Json(compaction.await?))
}
