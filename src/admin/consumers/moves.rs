//! All that changes a consumer. Each change runs to its end, so a caller that hangs up cannot halve it.

use super::report::{ConsumerStatus, describe};
use super::{Name, check_access, check_owner};
use crate::admin::{Admin, ApiError, Caller};
use crate::config::{Config, Role, SourceSet};
use crate::cursors::{Consumer, ConsumerFiles, HoldersLock, Partition};
use crate::event::{PageError, check_cursor, first_offset_since};
use crate::log::{Epoch, Position, PositionError, View, random_id};
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use jiff::Timestamp;
use pollster::block_on;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use utoipa::openapi::schema::AnyOfBuilder;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

/// For each owner, so that one token cannot use up the room of another.
const MAX_CONSUMERS: usize = 1000;
const MAX_TYPES_BYTES: usize = 16 << 10;

/// Where a consumer reads next.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = r#"expected an offset, an RFC 3339 time, "start" or "end""#)]
pub enum Place {
    Offset(u64),
    Edge(Edge),
    Time(Timestamp),
}

/// Not derived, because that gives `oneOf`, and a validator that ignores formats takes `start` for a time too.
impl PartialSchema for Place {
    fn schema() -> RefOr<Schema> {
        let time = utoipa::schema!(Timestamp);
        let choices = AnyOfBuilder::new().item(u64::schema()).item(Edge::schema()).item(time);
        let description = "Where a consumer reads next. A time stands for the first event received at or after it.";
        choices.description(Some(description)).into()
    }
}

impl ToSchema for Place {}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Edge {
    Start,
    End,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Creation {
    /// By default `start`.
    pub from: Option<Place>,
    /// By default all that the token may see.
    pub sources: Option<Vec<String>>,
    /// Patterns with `*` and `?`. By default all.
    pub types: Option<Vec<String>>,
    /// Its share of the ordering keys, such as `2/8`. By default all.
    #[schema(value_type = Option<String>)]
    pub partition: Option<Partition>,
    /// The name of the token that it belongs to; by default the caller's. An admin may name another, at any time.
    pub owner: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rewind {
    pub to: Place,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Commit {
    /// `Hooklog-Next`, or one more than the offset of the last event that is done.
    next: u64,
    /// `Hooklog-Epoch`, or the epoch of that event.
    epoch: Epoch,
    /// `Hooklog-Fence`, or what the last commit returned.
    fence: String,
}

/// The cursor as it now is on disk.
#[derive(Serialize, ToSchema)]
pub struct Committed {
    next: u64,
    fence: String,
}

/// Create a consumer, unless it exists.
///
/// Leaves a consumer that exists where it is, so a program can call this each time it starts. It is a conflict
/// if `sources`, `types` or `partition` are given and differ.
#[utoipa::path(put, path = "/v1/consumers/{name}", operation_id = "createConsumer",
    request_body = Option<Creation>,
    responses((status = 200, body = ConsumerStatus), (status = 201, body = ConsumerStatus)))]
pub async fn create(
    State(admin): State<Arc<Admin>>,
    caller: Caller,
    Name(name): Name,
    body: axum::body::Bytes,
) -> Result<(StatusCode, Json<ConsumerStatus>), ApiError> {
    let mut wish: Creation = match body.is_empty() {
        true => Creation::default(),
        false => serde_json::from_slice(&body).map_err(ApiError::bad_request)?,
    };
    for list in [&mut wish.sources, &mut wish.types].into_iter().flatten() {
        list.sort_unstable();
        list.dedup();
    }
    if let Some(owner) = &wish.owner {
        check_new_owner(owner, &caller, &admin.services.config())?;
    }
    change(admin, name, move |admin, name| {
        let (code, consumer) = match admin.consumers.store.files.load(&name)? {
            Some(saved) => {
                let mut consumer = check_same(saved.consumer, &wish, &caller)?;
                if let Some(owner) = wish.owner.filter(|_| caller.role() == Role::Admin) {
                    give(admin, &name, &mut consumer, &owner, &caller)?;
                }
                (StatusCode::OK, consumer)
            }
            None => (StatusCode::CREATED, save_new(admin, &name, wish, &caller)?),
        };
        Ok((code, Json(block_on(describe(admin, name, consumer)))))
    })
    .await
}

fn check_new_owner(owner: &str, caller: &Caller, config: &Config) -> Result<(), ApiError> {
    if caller.role() != Role::Admin && owner != caller.name() {
        return Err(ApiError::forbidden("only an admin can give a consumer to another token"));
    }
    if config.admin.tokens.iter().all(|token| token.name != owner) {
        return Err(ApiError::bad_request(format!("the config has no token {owner:?}")));
    }
    Ok(())
}

fn give(admin: &Admin, name: &str, consumer: &mut Consumer, owner: &str, caller: &Caller) -> Result<(), ApiError> {
    consumer.owner = Some(owner.to_owned());
    admin.consumers.store.files.save(name, consumer)?;
    caller.record(format_args!("gave the consumer {name} to {owner}"));
    Ok(())
}

fn check_same(consumer: Consumer, wish: &Creation, caller: &Caller) -> Result<Consumer, ApiError> {
    check_access(caller, &consumer)?;
    let differs = |wished: &Option<Vec<String>>, kept| wished.as_ref().is_some_and(|wished| wished != kept);
    let is_other_partition = wish.partition.is_some() && wish.partition != consumer.partition;
    if differs(&wish.sources, &consumer.sources) || differs(&wish.types, &consumer.types) || is_other_partition {
        let message =
            "a consumer of this name exists with other sources, types or partition; delete it, or choose another name";
        return Err(ApiError::new(StatusCode::CONFLICT, "other_filter", message));
    }
    Ok(consumer)
}

fn save_new(admin: &Admin, name: &str, wish: Creation, caller: &Caller) -> Result<Consumer, ApiError> {
    let sources = wish.sources.filter(|sources| !sources.is_empty());
    let sources = sources.unwrap_or_else(|| caller.sources().into());
    let types = wish.types.unwrap_or_default();
    caller.check_sources(&sources)?;
    check_filter(&sources, &types, &admin.services.config())?;
    // An operator on the socket usually makes a consumer for a program that will come with a token.
    let owner = wish.owner.or_else(|| caller.has_token().then(|| caller.name().to_owned()));
    check_room(&admin.consumers.store.files, owner.as_deref())?;
    let _holders = lock_holders(admin)?;
    let position = position_before(admin, wish.from.unwrap_or(Place::Edge(Edge::Start)))?;
    let consumer = Consumer {
        position,
        fence: String::new(),
        moved_at: Timestamp::now(),
        sources,
        types,
        partition: wish.partition,
        owner,
    };
    let consumer = save_at(admin, name, consumer, position)?;
    caller.record(format_args!("created the consumer {name} at offset {}", position.offset + 1));
    Ok(consumer)
}

fn check_room(files: &ConsumerFiles, owner: Option<&str>) -> Result<(), ApiError> {
    // Listing the files costs far less than reading them.
    if files.names()?.len() < MAX_CONSUMERS {
        return Ok(());
    }
    let readable = files.load_each()?.into_iter().filter_map(|(_, consumer)| consumer.ok());
    if readable.filter(|consumer| consumer.owner.as_deref() == owner).count() < MAX_CONSUMERS {
        return Ok(());
    }
    let whose = owner.map_or("without an owner".into(), |owner| format!("of the token {owner}"));
    let message = format!("there are {MAX_CONSUMERS} consumers {whose} already; delete one that is no longer used");
    Err(ApiError::new(StatusCode::CONFLICT, "too_many", message))
}

/// A misspelt source would have a consumer commit its way past every event.
fn check_filter(sources: &[String], types: &[String], config: &Config) -> Result<(), ApiError> {
    sources.iter().try_for_each(|source| SourceSet::check_item(source)).map_err(ApiError::bad_request)?;
    if let Some(unknown) = sources.iter().find(|source| !config.has_source_like(source)) {
        return Err(ApiError::bad_request(format!("the config has no source {unknown:?}")));
    }
    if types.iter().any(|kind| kind.trim().is_empty() || kind.contains(',')) || types.concat().len() > MAX_TYPES_BYTES {
        return Err(ApiError::bad_request("give each type as an item without commas, and at most 16 KiB in all"));
    }
    Ok(())
}

/// Move a cursor past the events that are done.
#[utoipa::path(post, path = "/v1/consumers/{name}/commit", operation_id = "commitConsumer",
    responses((status = 200, body = Committed)))]
pub async fn commit(
    State(admin): State<Arc<Admin>>,
    caller: Caller,
    Name(name): Name,
    Json(commit): Json<Commit>,
) -> Result<Json<Committed>, ApiError> {
    let locked = admin.consumers.lock(&name, &caller).await?;
    let mut consumer = locked.consumer().clone();
    let now_at = consumer.position.offset + 1;
    if commit.fence != consumer.fence {
        tracing::warn!(consumer = name, by = caller.to_string(), "refusing a commit: the cursor has moved");
        let message = format!(
            "another instance or an operator has moved this consumer to offset {now_at} since these events were \
             read; read again, and run one instance at a time"
        );
        return Err(ApiError::new(StatusCode::CONFLICT, "cursor_moved", message));
    }
    if commit.next < now_at {
        return Err(ApiError::bad_request(format!("the cursor is at offset {now_at}; only a rewind moves it back")));
    }
    let position = Position { epoch: commit.epoch, offset: commit.next - 1 };
    let view = admin.services.committer.view();
    check_cursor(&view, consumer.position).and(check_cursor(&view, position))?;
    drop(view);
    if consumer.owner.is_none() {
        consumer.owner = Some(caller.name().to_owned());
        caller.record(format_args!("gave the consumer {name} to {}", caller.name()));
    }
    if commit.next > now_at {
        consumer = moved_to(consumer, position);
    }
    let committed = Committed { next: commit.next, fence: consumer.fence.clone() };
    if consumer != *locked.consumer() {
        admin.consumers.store.commit(locked, consumer).await?;
    }
    Ok(Json(committed))
}

/// Move a cursor back, and fail every commit in flight.
///
/// Also moves forwards, and is the way out of every cursor error.
#[utoipa::path(post, path = "/v1/consumers/{name}/rewind", operation_id = "rewindConsumer",
    responses((status = 200, body = ConsumerStatus)))]
pub async fn rewind(
    State(admin): State<Arc<Admin>>,
    caller: Caller,
    Name(name): Name,
    Json(Rewind { to }): Json<Rewind>,
) -> Result<Json<ConsumerStatus>, ApiError> {
    change(admin, name, move |admin, name| {
        let _holders = lock_holders(admin)?;
        let consumer = admin.consumers.load_from_files(&name, &caller)?;
        check_owner(&caller, &consumer)?;
        let position = position_before(admin, to)?;
        let old = consumer.position.offset + 1;
        let new = position.offset + 1;
        let consumer = save_at(admin, &name, consumer, position)?;
        caller.record(format_args!("rewound the consumer {name} from offset {old} to {new}"));
        Ok(Json(block_on(describe(admin, name, consumer))))
    })
    .await
}

/// Forget a consumer and its cursor.
#[utoipa::path(delete, path = "/v1/consumers/{name}", operation_id = "deleteConsumer", responses((status = 204)))]
pub async fn delete(State(admin): State<Arc<Admin>>, caller: Caller, Name(name): Name) -> Result<StatusCode, ApiError> {
    change(admin, name, move |admin, name| {
        // An admin can delete even a consumer whose file cannot be read.
        if caller.role() != Role::Admin {
            check_owner(&caller, &admin.consumers.load_from_files(&name, &caller)?)?;
        }
        if !admin.consumers.store.files.remove(&name)? {
            return Err(ApiError::not_found(format!("there is no consumer `{name}`")));
        }
        admin.consumers.waiting_since_us.lock().remove(&name);
        caller.record(format_args!("deleted the consumer {name}"));
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}

/// Runs `work` in the turn of the consumer `name`, on a thread that may block.
async fn change<T: Send + 'static>(
    admin: Arc<Admin>,
    name: String,
    work: impl FnOnce(&Admin, String) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let shared = admin.clone();
    admin.consumers.store.change(&name.clone(), move || work(&shared, name)).await
}

fn moved_to(consumer: Consumer, position: Position) -> Consumer {
    Consumer { position, fence: format!("{:016x}", random_id()), moved_at: Timestamp::now(), ..consumer }
}

fn save_at(admin: &Admin, name: &str, consumer: Consumer, position: Position) -> Result<Consumer, ApiError> {
    let moved = moved_to(consumer, position);
    admin.consumers.store.files.save(name, &moved)?;
    Ok(moved)
}

fn lock_holders(admin: &Admin) -> Result<HoldersLock, ApiError> {
    Ok(HoldersLock::acquire(&admin.services.config().data_dir)?)
}

fn position_before(admin: &Admin, place: Place) -> Result<Position, ApiError> {
    let view = admin.services.committer.view();
    let end = view.durable_offset();
    let next = match place {
        Place::Offset(offset) => offset.max(1),
        Place::Edge(Edge::Start) => view.manifest.retained_from,
        Place::Edge(Edge::End) => end + 1,
        Place::Time(time) => offset_at(admin, &view, time)?,
    };
    let position = view.position_of(next - 1).ok_or(PageError::from(PositionError::BeyondEnd { offset: next, end }))?;
    check_cursor(&view, position)?;
    Ok(position)
}

fn offset_at(admin: &Admin, view: &View, time: Timestamp) -> Result<u64, ApiError> {
    let start = view.manifest.retained_from;
    match block_on(first_offset_since(&mut admin.log.reader(), view, time)).map_err(PageError::from)? {
        offset if offset == start && start > 1 => {
            let message = format!("events since {time} may have been pruned; use `start` for the oldest that is left");
            Err(ApiError::new(StatusCode::GONE, "pruned", message))
        }
        offset => Ok(offset),
    }
}
