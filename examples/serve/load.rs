//! A load test: throughput, memory, and what each request costs the threads of the runtime.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Result;
use crate::embedder::Embedder;

/// The requests are sent in this many rounds, and the memory is noted after each.
const ROUNDS: usize = 10;

/// The worst that any request did to a thread of the runtime.
#[derive(Clone, Copy, Default)]
struct Burden {
    /// The processor time of all polls of one request.
    most_processor_time: Duration,
    /// The polls during which the thread went to sleep, as it does on a lock that another thread holds.
    sleeping_polls: usize,
    longest_sleeping_poll: Duration,
}

impl Burden {
    fn include(&mut self, other: Self) {
        self.most_processor_time = self.most_processor_time.max(other.most_processor_time);
        self.sleeping_polls += other.sleeping_polls;
        self.longest_sleeping_poll = self.longest_sleeping_poll.max(other.longest_sleeping_poll);
    }
}

/// Sends each sentence once, which compiles for its length, and then `requests` more.
pub async fn measure(
    embedder: Arc<Embedder>,
    sentences: Vec<String>,
    clients: usize,
    requests: usize,
) -> Result<Value> {
    if sentences.is_empty() || clients == 0 {
        return Err("a load test needs a sentence and a client".into());
    }
    let sentences: Arc<[String]> = sentences.into();
    let start = Instant::now();
    let mut burden = send(&embedder, &sentences, clients, 0..sentences.len()).await?;
    let first_pass = start.elapsed();

    let mut resident_bytes = vec![resident_bytes()?];
    let start = Instant::now();
    for round in 0..ROUNDS {
        let numbers = requests * round / ROUNDS..requests * (round + 1) / ROUNDS;
        burden.include(send(&embedder, &sentences, clients, numbers).await?);
        resident_bytes.push(self::resident_bytes()?);
    }
    Ok(json!({
        "first_pass_requests_per_second": sentences.len() as f64 / first_pass.as_secs_f64(),
        "requests_per_second": requests as f64 / start.elapsed().as_secs_f64(),
        "most_processor_seconds_of_a_request": burden.most_processor_time.as_secs_f64(),
        "sleeping_polls": burden.sleeping_polls,
        "longest_sleeping_poll_seconds": burden.longest_sleeping_poll.as_secs_f64(),
        "resident_bytes": resident_bytes,
    }))
}

/// Each client sends its next request when the last has been answered.
async fn send(
    embedder: &Arc<Embedder>,
    sentences: &Arc<[String]>,
    clients: usize,
    numbers: std::ops::Range<usize>,
) -> Result<Burden> {
    let next = Arc::new(AtomicUsize::new(numbers.start));
    let mut tasks = Vec::new();
    for _ in 0..clients {
        let embedder = embedder.clone();
        let sentences = sentences.clone();
        let next = next.clone();
        tasks.push(tokio::spawn(async move {
            let mut burden = Burden::default();
            loop {
                let number = next.fetch_add(1, Relaxed);
                if number >= numbers.end {
                    return Result::Ok(burden);
                }
                watch(embedder.embed(&sentences[number % sentences.len()]), &mut burden).await?;
            }
        }));
    }
    let mut burden = Burden::default();
    for task in tasks {
        burden.include(task.await??);
    }
    Ok(burden)
}

/// Awaits a request, and measures each poll of it.
async fn watch<T>(request: impl Future<Output = T>, burden: &mut Burden) -> T {
    let mut request = pin!(request);
    let mut own = Burden::default();
    let output = std::future::poll_fn(|context| {
        let start = Instant::now();
        let before = ThreadUsage::now();
        let poll = request.as_mut().poll(context);
        let after = ThreadUsage::now();
        own.most_processor_time += after.processor_time - before.processor_time;
        if after.sleeps > before.sleeps {
            own.sleeping_polls += 1;
            own.longest_sleeping_poll = own.longest_sleeping_poll.max(start.elapsed());
        }
        poll
    })
    .await;
    burden.include(own);
    output
}

struct ThreadUsage {
    processor_time: Duration,
    /// Voluntary context switches.
    sleeps: libc::c_long,
}

impl ThreadUsage {
    fn now() -> Self {
        // SAFETY: both structures are plain numbers, and each call writes only the one that it is given.
        let (time, usage) = unsafe {
            let mut time: libc::timespec = std::mem::zeroed();
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time);
            libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
            (time, usage)
        };
        Self { processor_time: Duration::new(time.tv_sec as u64, time.tv_nsec as u32), sleeps: usage.ru_nvcsw }
    }
}

fn resident_bytes() -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(kibibytes.ok_or("/proc/self/status has no VmRSS")?.trim().parse::<usize>()? << 10)
}
