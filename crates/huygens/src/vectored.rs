//! Operations in several pieces. The NIC has no scatter or gather, so each piece is a command.

use std::ops::Range;

use crate::operation::Work;
use crate::region::Span;
use crate::{Error, Operation, RemoteRegion, Slice};

/// The local and the remote parts of a vectored put or get.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vectors<'memory> {
    local: &'memory [Slice<'memory>],
    remote: &'memory [Range<u64>],
}

impl<'memory> Operation<'memory> {
    /// Gathers `sources`, and scatters their bytes over `ranges` of `region`, with one completion.
    /// Both must add up to the same length.
    ///
    /// It is a [batch](Self::batch) with a piece wherever a source or a range ends.
    ///
    /// ```
    /// use huygens::{Access, Domain, Operation};
    ///
    /// let domain = Domain::open()?;
    /// let text = domain.register(*b"world, hello", Access::NONE)?;
    /// let target = domain.allocate(16, Access::REMOTE_WRITE)?;
    /// let remote = domain.connect(&target.descriptor())?;
    ///
    /// let (sources, ranges) = ([text.slice(7..), text.slice(..5)], [0..4, 6..12]);
    /// let put = Operation::put_vectored(&sources, &remote, &ranges);
    /// domain.endpoint()?.run(put.until_visible())?;
    /// let mut bytes = [0; 12];
    /// target.read(0, &mut bytes)?;
    /// assert_eq!(&bytes, b"hell\0\0oworld");
    /// # Ok::<(), huygens::Error>(())
    /// ```
    pub fn put_vectored(
        sources: &'memory [Slice<'memory>],
        region: &'memory RemoteRegion,
        ranges: &'memory [Range<u64>],
    ) -> Self {
        Self::new(Work::PutVectored(Vectors { local: sources, remote: ranges }), region.at(0))
    }

    /// The opposite of [`Self::put_vectored`]: gathers `ranges`, and scatters them over `sinks`.
    pub fn get_vectored(
        sinks: &'memory [Slice<'memory>],
        region: &'memory RemoteRegion,
        ranges: &'memory [Range<u64>],
    ) -> Self {
        Self::new(Work::GetVectored(Vectors { local: sinks, remote: ranges }), region.at(0))
    }

    /// Posts all of `pieces` on `region` or none, and gives one completion when all have ended,
    /// with the first failure. They are up to 64 puts, injects, gets and atomics that do not fetch,
    /// and each takes a place in the endpoint. The batch's [level](Self::until) is theirs too,
    /// and so is whether it is [deferred](Self::deferred).
    pub fn batch(region: &'memory RemoteRegion, pieces: &'memory [Self]) -> Self {
        Self::new(Work::Batch(pieces), region.at(0))
    }

    #[inline]
    pub(crate) fn is_in_pieces(&self) -> bool {
        matches!(self.work, Work::PutVectored(_) | Work::GetVectored(_) | Work::Batch(_))
    }

    /// The plain operations that it stands for: at least one, unless it is an empty batch or chain.
    pub(crate) fn pieces(&self) -> Result<Vec<Self>, Error> {
        let region = self.place.region;
        match self.work {
            Work::PutVectored(vectors) => vectors.cut(|it, at| Self::put(it, region.at(at))),
            Work::GetVectored(vectors) => vectors.cut(|it, at| Self::get(it, region.at(at))),
            Work::Batch(pieces) | Work::Chain(pieces) => Ok(pieces.to_vec()),
            _ => Ok(vec![*self]),
        }
    }

    /// How many bytes it moves or covers, if it is valid.
    pub(crate) fn bytes(&self) -> u64 {
        match self.work {
            Work::Put(slice) | Work::Get(slice) => slice.parts().1.length(),
            Work::Inject(bytes) => bytes.len() as u64,
            Work::Atomic(it) | Work::FetchAtomic(it) | Work::AtomicWrite(it) => it.bytes as u64,
            Work::Flush(span) | Work::Digest(span, _) | Work::Verify(span, _) => span.length(),
            Work::PutVectored(vectors) | Work::GetVectored(vectors) => vectors.local_bytes(),
            Work::Batch(pieces) | Work::Chain(pieces) => {
                let moves =
                    |piece: &&Self| piece.verb().writes() || matches!(piece.work, Work::Get(_));
                pieces.iter().filter(moves).map(Self::bytes).fold(0, u64::saturating_add)
            }
        }
    }
}

impl<'memory> Vectors<'memory> {
    fn local_bytes(self) -> u64 {
        self.local.iter().map(|slice| slice.parts().1.length()).fold(0, u64::saturating_add)
    }

    /// Makes a `piece` of each run of bytes that is whole on both sides.
    fn cut(
        self,
        piece: impl Fn(Slice<'memory>, u64) -> Operation<'memory>,
    ) -> Result<Vec<Operation<'memory>>, Error> {
        for (region, span) in self.local.iter().map(|slice| slice.parts()) {
            span.length_within(region.len() as u64, "local")?;
        }
        let spans = self.remote.iter().map(|range| Span { start: range.start, end: range.end });
        let add = |sum: u64, span: Span| {
            Ok::<_, Error>(sum.saturating_add(span.length_within(u64::MAX, "remote")?))
        };
        let (local_bytes, remote_bytes) = (self.local_bytes(), spans.clone().try_fold(0, add)?);
        let Some(first) = self.local.first().filter(|_| local_bytes == remote_bytes) else {
            return Err(Error::invalid(format_args!(
                "{} local parts have {local_bytes} bytes and the remote ones {remote_bytes}; give at least one part, and as many bytes on each side",
                self.local.len()
            )));
        };
        let (mut pieces, mut ranges, mut range) = (Vec::new(), spans, Span::new(0, 0));
        for (region, mut span) in self.local.iter().map(|slice| slice.parts()) {
            while span.length() > 0 {
                if range.length() == 0 {
                    range = ranges.find(|range| range.length() > 0).unwrap_or(span);
                }
                let length = span.length().min(range.length());
                let slice = region.slice(span.start as usize..(span.start + length) as usize);
                pieces.push(piece(slice, range.start));
                (span.start, range.start) = (span.start + length, range.start + length);
            }
        }
        if pieces.is_empty() {
            pieces.push(piece(*first, 0));
        }
        Ok(pieces)
    }
}
