//! Steps that pass one array between devices. Whatever else a collective does is a kernel before or after.

use pjrt_core::DevicePtr;
use pjrt_core::backend::Message;
use smallvec::SmallVec;

/// An exchange of equal pieces. It has one input and one output, but a send has no output and a receive no input.
#[derive(Clone, Debug)]
pub struct Collective {
    /// The op that it is part of, which is `send` for both ends of one.
    pub name: &'static str,
    /// The op's channel, or 0.
    pub channel: u64,
    /// Who sends what to whom.
    pub pattern: Pattern,
    /// Lists of ranks of one length. For the patterns of pairs, each is a source and its target.
    pub groups: Vec<Vec<usize>>,
    /// The size of a piece.
    pub bytes: usize,
}

/// Who sends what to whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// The input is one piece, and the output has that of each member of the group.
    Gather,
    /// Piece `i` of the input of member `j` becomes piece `j` of the output of member `i`.
    Transpose,
    /// The input of each source becomes the output of its target.
    Pairs,
    /// The sources' half of [`Pairs`](Self::Pairs), which must not wait for the other.
    Send,
    /// The targets' half.
    Recv,
}

/// What one device sends or receives.
pub type Messages = SmallVec<[Message; 8]>;

impl Collective {
    /// The size of the output, which a device that receives nothing must fill with zeros.
    pub fn output_bytes(&self) -> usize {
        match self.pattern {
            Pattern::Gather | Pattern::Transpose => self.bytes * self.groups[0].len(),
            Pattern::Pairs | Pattern::Recv => self.bytes,
            Pattern::Send => 0,
        }
    }

    /// What the device `rank` sends from `input`, and what it receives into `output`.
    pub fn messages(&self, rank: usize, input: DevicePtr, output: DevicePtr) -> [Messages; 2] {
        let bytes = self.bytes;
        if let Pattern::Gather | Pattern::Transpose = self.pattern {
            let own = self.groups.iter().find_map(|group| Some((group, group.iter().position(|&at| at == rank)?)));
            let Some((group, position)) = own else { return Default::default() };
            // Each starts with its own piece, which is there, so that not all wait for the same device.
            let pieces = |start: DevicePtr, step: usize| {
                let message = |i: usize| Message::new(group[i], start.byte_add(i * step), bytes);
                (position..group.len()).chain(0..position).map(message).collect()
            };
            return [pieces(input, if self.pattern == Pattern::Gather { 0 } else { bytes }), pieces(output, bytes)];
        }
        let half = |end: usize, address, unless: Pattern| {
            let own = self.groups.iter().filter(|pair| pair[end] == rank && self.pattern != unless);
            own.map(|pair| Message::new(pair[1 - end], address, bytes)).collect()
        };
        [half(0, input, Pattern::Recv), half(1, output, Pattern::Send)]
    }
}
