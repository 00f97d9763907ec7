//! The I/O that a destination's schedule asks for. Each task ends when its destination is forgotten.

use super::destination::{Destination, OldestOwed};
use super::reading;
use super::schedule::{Found, SaveUrgency};
use super::settings::Settings;
use super::sink::Sink;
use crate::cursors::{Disposition, only};
use crate::event::{first_offset_since, receipt_time_us};
use crate::log::ReadError;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

const RETRY_DISK_AFTER: Duration = Duration::from_secs(1);
/// What was delivered in this long before a crash is delivered again.
const MIN_SAVE_PAUSE: Duration = Duration::from_millis(200);
/// After a slow save, the pause is this many times as long, up to a second.
const SAVE_DUTY: u32 = 10;
/// A destination that only passes over filtered events saves this seldom.
const IDLE_SAVE_PAUSE: Duration = Duration::from_secs(5);
const LOOK_UP_LAG_EVERY: Duration = Duration::from_secs(1);

pub(super) fn spawn(destination: &Arc<Destination>) {
    tokio_uring::spawn(read(destination.clone()));
    tokio_uring::spawn(send(destination.clone()));
    tokio_uring::spawn(save(destination.clone()));
    tokio_uring::spawn(look_up_lag(destination.clone()));
}

async fn read(destination: Arc<Destination>) {
    while let Err(error) = find_start(&destination).await {
        let text = destination.lock().0.activity.note_disk_error(&destination.name, &error);
        destination.lock().0.read_error = Some(text);
        sleep(RETRY_DISK_AFTER).await;
    }
    let name = destination.name.as_str();
    let mut reader = destination.environment.log.reader();
    let mut changes = destination.environment.log.changes();
    loop {
        changes.mark_unchanged();
        let (next, drained, wants_news, view) = {
            let (mut state, view) = destination.lock();
            if state.is_forgotten {
                return;
            }
            let settings = state.active_settings().filter(|_| state.halted.is_none()).cloned();
            let wants_news = settings.is_some() && state.schedule.has_read_all();
            let next = settings.and_then(|settings| Some((state.schedule.poll_read(Instant::now())?, settings)));
            state.reading_bytes = next.as_ref().and_then(|(request, _)| request.max_bytes).unwrap_or(0);
            destination.account(&mut state);
            (next, state.drained_sources.clone(), wants_news, view)
        };
        let Some((request, settings)) = next else {
            // A destination that is stuck does not wake for each write.
            tokio::select! {
                () = destination.wake_reader.notified() => {}
                Ok(()) = changes.changed(), if wants_news => {}
            }
            continue;
        };
        // What has just been sent leaves first, so that the destination works while we read.
        tokio::task::yield_now().await;
        let found = reading::read(&request, &mut reader, &view, &settings, &drained).await;
        let read_error = {
            let (mut state, latest) = destination.lock();
            state.read_error = None;
            match found {
                Ok(found) => state.schedule.handle_read(&request, found),
                // The segment may have been replaced since that view.
                Err(_) if !Arc::ptr_eq(&view.manifest, &latest.manifest) => {}
                Err(error @ ReadError::Io { .. }) => {
                    state.read_error = Some(state.activity.note_disk_error(name, &error))
                }
                Err(_) if request.is_for_dead_letters => {
                    let unreadable = request.offsets.first().map(|first| only(first.start));
                    let found = unreadable.map(|offsets| Found::LeftOut(offsets, Disposition::Filtered));
                    state.schedule.handle_read(&request, Vec::from_iter(found));
                }
                Err(error) => state.halt(name, &error.to_string()),
            }
            state.read_error.clone()
        };
        destination.wake_sender.notify_one();
        if read_error.is_some() {
            sleep(RETRY_DISK_AFTER).await;
        }
    }
}

/// Does nothing unless the start is provisional.
async fn find_start(destination: &Arc<Destination>) -> anyhow::Result<()> {
    let (start, view) = {
        let (state, view) = destination.lock();
        (state.schedule.ledger().start(), view)
    };
    if !start.is_provisional {
        return Ok(());
    }
    let mut offset = start.offset;
    if let Some(time) = start.time {
        // The search only saves reading. Where it fails, the reads that follow meet the same trouble and report it.
        offset = first_offset_since(&mut destination.environment.log.reader(), &view, time).await.unwrap_or(offset);
    }
    let destination = destination.clone();
    Ok(spawn_blocking(move || destination.settle_start(offset)).await??)
}

async fn send(destination: Arc<Destination>) {
    let mut sends = FuturesUnordered::new();
    let mut finished = Vec::new();
    let mut current: Option<Rc<Sink>> = None;
    loop {
        let timer = {
            let (mut state, view) = destination.lock();
            let state = &mut *state;
            if state.is_forgotten {
                return;
            }
            let now = Instant::now();
            let wall = Timestamp::now();
            for (request, result) in finished.drain(..) {
                let summary = state.schedule.handle_sent(request, result, now, wall);
                if summary.was_emptied {
                    state.schedule.dismiss_emptied_if_all_queued(view.manifest.retained_from);
                }
                state.activity.note_send(&destination.name, summary, state.schedule.is_down(), wall);
            }
            state.senders.release(state.schedule.ledger(), now);
            state.schedule.handle_sender_waiting(state.senders.next_deadline().is_some());
            // Sends that are under way finish with the sink that they began with.
            current = state.active_settings().map(|settings| sink_for(settings, current.take()));
            while let Some(sink) = &current
                && let Some(request) = state.schedule.poll_send(now)
            {
                let sink = sink.clone();
                let view = view.clone();
                sends.push(async move {
                    let result = sink.send(&request.batch, &view).await;
                    (request, result)
                });
            }
            destination.account(state);
            destination.wake_reader.notify_one();
            let next_send = current.as_ref().and_then(|_| state.schedule.next_timer(now));
            next_send.into_iter().chain(state.senders.next_deadline()).min()
        };
        tokio::select! {
            Some(first) = sends.next() => {
                finished.push(first);
                finished.extend(std::iter::from_fn(|| sends.next().now_or_never()?));
            }
            () = destination.wake_sender.notified() => {}
            () = sleep_until(timer) => {}
        }
    }
}

fn sink_for(settings: &Settings, last: Option<Rc<Sink>>) -> Rc<Sink> {
    last.filter(|sink| Arc::ptr_eq(&sink.settings.config, &settings.config))
        .unwrap_or_else(|| Rc::new(Sink::new(settings.clone())))
}

async fn save(destination: Arc<Destination>) {
    let mut last_save = Instant::now();
    let mut pause = Duration::ZERO;
    loop {
        let urgency = {
            let mut state = destination.lock().0;
            if state.is_forgotten {
                return;
            }
            state.known_urgency = state.save_urgency();
            state.known_urgency
        };
        let due = urgency.map(|urgency| match urgency {
            SaveUrgency::Now => last_save,
            SaveUrgency::Soon => last_save + pause,
            SaveUrgency::Eventually => last_save + IDLE_SAVE_PAUSE,
        });
        let started = Instant::now();
        if due.is_none_or(|due| started < due) {
            tokio::select! {
                () = destination.wake_saver.notified() => {}
                () = sleep_until(due) => {}
            }
        } else if destination.save_in_background().await {
            pause = (started.elapsed() * SAVE_DUTY).clamp(MIN_SAVE_PAUSE, RETRY_DISK_AFTER);
            last_save = Instant::now();
        } else {
            sleep(RETRY_DISK_AFTER).await;
        }
    }
}

async fn look_up_lag(destination: Arc<Destination>) {
    let mut reader = destination.environment.log.reader();
    loop {
        let (offset, view) = {
            let (state, view) = destination.lock();
            if state.is_forgotten {
                return;
            }
            (state.first_owed().filter(|&offset| state.oldest_owed.is_none_or(|known| known.offset != offset)), view)
        };
        let now = destination.environment.committer.clock().now();
        if let Some(offset) = offset
            && let Ok(Some(received_at_us)) = receipt_time_us(&mut reader, &view, offset, now).await
        {
            let oldest = OldestOwed { offset, received_at_us, log_end: view.durable_offset() };
            destination.lock().0.oldest_owed = Some(oldest);
        }
        sleep(LOOK_UP_LAG_EVERY).await;
    }
}

/// Never ends without a deadline.
async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
