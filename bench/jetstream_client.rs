//! The baseline for `bench/table fleet`: NATS's own Rust client, publishing from memory.
//!
//! `create URL` makes the streams. `copy URL COUNT BATCH CONCURRENCY` reads what hooklog has published, publishes the
//! same messages to the other stream, and prints the seconds that this took.

use async_nats::jetstream::consumer::pull::OrderedConfig;
use async_nats::jetstream::{self, Context, stream};
use async_nats::{Error, Message};
use futures_util::{StreamExt, TryStreamExt};
use std::time::{Duration, Instant};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    let connect = async |url| Ok::<_, Error>(jetstream::new(async_nats::connect(url).await?));
    match arguments[..] {
        ["create", url] => create(&connect(url).await?).await,
        ["copy", url, count, batch, concurrency] => {
            copy(&connect(url).await?, count.parse()?, batch.parse()?, concurrency.parse()?).await
        }
        _ => Err("run this through bench/destinations.py".into()),
    }
}

async fn create(context: &Context) -> Result<(), Error> {
    for name in ["hooklog", "compare"] {
        let subjects = vec![format!("{name}.>")];
        let duplicate_window = Duration::from_hours(35 * 24);
        context
            .create_stream(stream::Config { name: name.into(), subjects, duplicate_window, ..Default::default() })
            .await?;
    }
    Ok(())
}

async fn copy(context: &Context, count: usize, batch: usize, concurrency: usize) -> Result<(), Error> {
    let consumer = context.get_stream("hooklog").await?.create_consumer(OrderedConfig::default()).await?;
    let mut batches = Vec::new();
    let mut chunks = consumer.messages().await?.take(count).map_ok(|received| received.message).try_chunks(batch);
    while let Some(chunk) = chunks.next().await {
        batches.push(chunk.map_err(|error| error.1)?);
    }
    drop(chunks);
    context.delete_stream("hooklog").await?;

    let publish = async |batch: Vec<Message>| {
        let mut acknowledgements = Vec::with_capacity(batch.len());
        for Message { headers, payload, .. } in batch {
            acknowledgements
                .push(context.publish_with_headers("compare.billing", headers.unwrap_or_default(), payload).await?);
        }
        for acknowledgement in acknowledgements {
            assert!(!acknowledgement.await?.duplicate);
        }
        Ok::<_, Error>(())
    };
    let started = Instant::now();
    futures_util::stream::iter(batches).map(Ok).try_for_each_concurrent(concurrency, publish).await?;
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}
