//! A buffer's home: the stream that it is allocated and freed on.

use std::fmt::{self, Write};
use std::sync::{Arc, OnceLock};

use cudarc::driver::{CudaContext, CudaStream, DriverError, LaunchArgs};

const PER_THREAD_STREAM: usize = 2;

/// Whether the handle names another stream on each thread.
pub fn is_per_thread(stream: &CudaStream) -> bool {
    stream.cu_stream() as usize == PER_THREAD_STREAM
}

/// An allocator and its buffers share one.
#[derive(Debug)]
pub struct Home {
    pub stream: Arc<CudaStream>,
    helper: OnceLock<Arc<CudaStream>>,
    /// How the `Debug` text of a launch on this stream begins.
    launch_text: OnceLock<String>,
}

impl Home {
    pub fn new(stream: &Arc<CudaStream>) -> Arc<Self> {
        Arc::new(Self { stream: stream.clone(), helper: OnceLock::new(), launch_text: OnceLock::new() })
    }

    #[inline]
    pub fn context(&self) -> &Arc<CudaContext> {
        self.stream.context()
    }

    /// Whether `stream` is known to be this stream.
    #[inline]
    pub fn is(&self, stream: &CudaStream) -> bool {
        *stream == *self.stream && !is_per_thread(stream)
    }

    /// Whether a launch is known to be on this stream.
    ///
    /// cudarc shows a launch's stream only in its `Debug` text. If that text ever changes the answer is
    /// `false`, which costs events and is still safe.
    pub fn runs(&self, launch: &LaunchArgs<'_>) -> bool {
        let text = self.launch_text.get_or_init(|| {
            format!("LaunchArgs {{ stream: CudaStream {{ cu_stream: {:?},", self.stream.cu_stream())
        });
        let mut expected = Prefix(text.as_bytes());
        let _ = write!(expected, "{launch:?}");
        expected.0.is_empty() && !is_per_thread(&self.stream)
    }

    /// A stream with no work of its own, on which several events are merged into one.
    ///
    /// cudarc records events only while its context has a created stream, so this one also keeps it doing so.
    pub fn helper(&self) -> Result<&CudaStream, DriverError> {
        if let Some(helper) = self.helper.get() {
            return Ok(helper);
        }
        let helper = self.context().new_stream()?;
        Ok(self.helper.get_or_init(|| helper))
    }
}

/// What a text must still begin with. It stops the formatting as soon as the answer is known.
struct Prefix<'a>(&'a [u8]);

impl Write for Prefix<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let compared = &text.as_bytes()[..text.len().min(self.0.len())];
        self.0 = self.0.strip_prefix(compared).ok_or(fmt::Error)?;
        if self.0.is_empty() { Err(fmt::Error) } else { Ok(()) }
    }
}
