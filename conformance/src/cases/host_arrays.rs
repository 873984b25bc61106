//! H8 to H10: which host arrays can be uploaded.

use pjrt_core::ElementType::{self, *};
use pjrt_core::HostBufferSemantics::ImmutableOnlyDuringCall;
use pjrt_core::{HostData, Shape};

use crate::kit::*;
use crate::{Context, Verdict};

cases! {
    h8_no_strides_means_row_major,
    h8_permuted_strides,
    h8_gapped_strides,
    h8_negative_strides,
    h8_zero_overlapping_and_unaligned_strides: ours,
    h8_only_addressed_bytes_are_read: ours,
    h9_overflowing_sizes_are_rejected: ours,
    h9_wrong_stride_count_is_rejected: ours,
    h9_short_source_is_rejected: ours,
    h10_scalars_upload_run_and_download,
    h10_empty_arrays_upload_run_and_download,
    h10_empty_array_may_have_a_null_pointer: ours,
    h10_every_element_type_round_trips: ours,
    h10_every_element_type_passes_through_a_launch: ours,
    h10_nan_payloads_survive,
}

/// Uploads an array whose strides are given in units of `unit` bytes, or of elements, for each size of element.
fn strided(client: &Fixture, dims: &[usize], strides: &[isize], unit: Option<isize>) -> Verdict {
    for element in [U8, U16, U32, U64, C128] {
        let size = element.host_bytes();
        let strides: Vec<_> = strides.iter().map(|stride| stride * unit.unwrap_or(size.cast_signed())).collect();
        let offsets = offsets(dims, &strides);
        let origin = offsets.iter().min().map_or(0, |first| first.unsigned_abs());
        let starts: Vec<_> = offsets.iter().map(|&offset| origin.wrapping_add_signed(offset)).collect();
        let source = noise(starts.iter().max().map_or(0, |last| last + size));
        let expected: Vec<_> = starts.iter().flat_map(|&start| &source[start..][..size]).copied().collect();
        let shape = shape_of(element, dims);
        for data in [HostData::borrowed(&source), HostData::until_transferred(source.clone())] {
            let buffer = client.send(data.with_strides(&*strides).starting_at(origin), &shape)?;
            holds_bytes(&buffer, &expected).map_err(|stop| stop.during(format_args!("byte strides {strides:?}")))?;
        }
    }
    Ok(())
}

fn h8_no_strides_means_row_major(context: &Context) -> Verdict {
    let client = context.open()?;
    let first_row = programs::with_signature(
        "first_row",
        "(%a0: tensor<4x16xi32>) -> tensor<1x16xi32>",
        "%row = stablehlo.slice %a0 [0:1, 0:16] : (tensor<4x16xi32>) -> tensor<1x16xi32>
    return %row : tensor<1x16xi32>",
    );
    holds(&run1(&*client.compile_mlir(first_row)?, &[&client.upload(&values(1), [4, 16])?])?, &values(1)[..16])?;
    strided(&client, &[2, 3, 4], &[12, 4, 1], None)
}

fn h8_permuted_strides(context: &Context) -> Verdict {
    let client = context.open()?;
    for strides in [[12, 1, 3], [4, 8, 1], [1, 8, 2], [3, 1, 6], [1, 2, 6]] {
        strided(&client, &[2, 3, 4], &strides, None)?;
    }
    strided(&client, &[67, 131], &[1, 67], None)
}

fn h8_gapped_strides(context: &Context) -> Verdict {
    let client = context.open()?;
    strided(&client, &[5], &[3], None)?;
    strided(&client, &[3, 4], &[7, 1], None)?;
    strided(&client, &[3, 1, 4], &[2, 1000, 9], None)
}

fn h8_negative_strides(context: &Context) -> Verdict {
    let client = context.open()?;
    strided(&client, &[5], &[-1], None)?;
    [[-4, 1], [4, -1], [-1, -3], [-10, 2]].iter().try_for_each(|strides| strided(&client, &[3, 4], strides, None))
}

fn h8_zero_overlapping_and_unaligned_strides(context: &Context) -> Verdict {
    let client = context.open()?;
    [[0, 0], [0, 1], [1, 0], [1, 1], [-1, 2]].iter().try_for_each(|steps| strided(&client, &[3, 4], steps, None))?;
    [[71, 17], [1, 3], [-37, 5]].iter().try_for_each(|bytes| strided(&client, &[3, 4], bytes, Some(1)))
}

/// Each row lies against a page that cannot be read, so a stray read crashes the case.
#[cfg(unix)]
fn h8_only_addressed_bytes_are_read(context: &Context) -> Verdict {
    const ROWS: usize = 3;
    let client = context.open()?;
    let pages = GuardedPages::new(ROWS)?;
    for (columns, step) in [(1, 1), (5, 1), (5, 3), (67, 1)] {
        let reach = (columns - 1) * step + 1;
        for start in [0, pages.page_size() - reach] {
            let byte = |at: usize| pages.page(at / columns)[start + at % columns * step];
            let expected: Vec<_> = (0..ROWS * columns).map(byte).collect();
            // SAFETY: every addressed byte is in a readable page, and `pages` outlives the call.
            let data = unsafe { HostData::from_raw(pages.start().add(start), None, ImmutableOnlyDuringCall) };
            let data = data.with_strides([pages.stride(), step].map(usize::cast_signed));
            holds_bytes(&client.send(data, &shape_of(U8, &[ROWS, columns]))?, &expected)?;
        }
    }
    Ok(())
}

#[cfg(not(unix))]
fn h8_only_addressed_bytes_are_read(_: &Context) -> Verdict {
    Err(crate::Stop::skipped("needs `mprotect`"))
}

/// A [`Shape`] cannot hold a negative dimension: one that came through the C ABI would be among these huge ones.
fn h9_overflowing_sizes_are_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    for dims in [[usize::MAX, 1], [1 << 32, 1 << 32], [1 << 31, 1 << 31]] {
        rejected(client.upload(&values(1), dims), format_args!("an upload with dimensions {dims:?}"))?;
    }
    for stride in [isize::MAX, isize::MIN] {
        let source = values(1);
        rejected(client.send(HostData::borrowed(&source).with_strides([stride]), &vector()), "an overflowing stride")?;
    }
    client.settles_at(0)
}

fn h9_wrong_stride_count_is_rejected(context: &Context) -> Verdict {
    let (client, source) = (context.open()?, values(1));
    for (dims, strides) in [(&[8, 8][..], &[4][..]), (&[8, 8], &[32, 4, 4]), (&[], &[4]), (&[0], &[4, 4])] {
        let sent = client.send(HostData::borrowed(&source).with_strides(strides), &shape_of(S32, dims));
        mentions(&rejected(sent, format_args!("strides {strides:?} for dimensions {dims:?}"))?, "stride")?;
    }
    client.settles_at(0)
}

fn h9_short_source_is_rejected(context: &Context) -> Verdict {
    let (client, source) = (context.open()?, noise(BYTES));
    let sources = [
        ("a source one byte short", HostData::borrowed(&source[1..])),
        ("an origin that leaves too little", HostData::borrowed(&source).starting_at(1)),
        ("a stride that runs past the end", HostData::borrowed(&source).with_strides([5])),
        ("a stride that runs before the start", HostData::borrowed(&source).with_strides([-4]).starting_at(BYTES - 5)),
        ("a short zero-copy source", HostData::zero_copy(pjrt_core::AlignedVec::<i32>::zeroed(LEN - 1))),
    ];
    for (what, data) in sources {
        rejected(client.send(data, &vector()), what)?;
    }
    client.settles_at(0)
}

fn doubles(client: &Fixture, dims: &[usize], input: &[i32]) -> Verdict {
    let of = tensor_type(&shape_of(S32, dims));
    let body = format!("%sum = stablehlo.add %a0, %a0 : {of}\n    return %sum : {of}");
    let double = client.compile_mlir(programs::with_signature("double", &format!("(%a0: {of}) -> {of}"), &body))?;
    let buffer = client.upload(input, dims)?;
    holds(&buffer, input)?;
    let output = run1(&*double, &[&buffer])?;
    equal(output.shape().dims(), dims, "the result's dimensions")?;
    holds(&output, &sum(input, input))
}

fn h10_scalars_upload_run_and_download(context: &Context) -> Verdict {
    doubles(&context.open()?, &[], &[21])
}

fn h10_empty_arrays_upload_run_and_download(context: &Context) -> Verdict {
    let client = context.open()?;
    [&[0][..], &[3, 0, 2]].into_iter().try_for_each(|dims| doubles(&client, dims, &[]))
}

fn h10_empty_array_may_have_a_null_pointer(context: &Context) -> Verdict {
    let client = context.open()?;
    for semantics in SEMANTICS {
        // SAFETY: an empty array addresses no byte.
        let data = unsafe { HostData::from_raw(std::ptr::null(), None, semantics) };
        let buffer = client.send(data, &shape_of(F32, &[2, 0]))?;
        // SAFETY: as above.
        let nowhere = unsafe { pjrt_core::HostDestination::from_raw(std::ptr::null_mut(), 0) };
        succeeds(&buffer.copy_to_host(nowhere, None)?)?;
    }
    Ok(())
}

/// An odd number of elements of each type, among which are all patterns of a byte.
fn arrays_of_every_type() -> impl Iterator<Item = (Shape, Vec<u8>)> {
    ElementType::ALL.iter().filter(|&&element| element != Token).map(|&element| {
        let shape = shape_of(element, &[259]);
        let mask = if element == Pred { 1 } else { low_bits(element) };
        let bytes = (0..shape.host_bytes()).map(|at| (at + at / 256) as u8 & mask).collect();
        (shape, bytes)
    })
}

fn h10_every_element_type_round_trips(context: &Context) -> Verdict {
    let client = context.open()?;
    arrays_of_every_type().try_for_each(|(shape, bytes)| {
        let buffer = client.send(HostData::borrowed(&bytes), &shape)?;
        equal(buffer.shape(), &shape, "the buffer's shape")?;
        holds_low_bits(&buffer, &bytes)
    })
}

fn pass_through(client: &Fixture, arrays: &[(Shape, Vec<u8>)]) -> Verdict {
    let types: Vec<_> = arrays.iter().map(|(shape, _)| tensor_type(shape)).collect();
    let identity = client.compile_mlir(programs::identity(&types))?;
    let inputs = arrays.iter().map(|(shape, bytes)| client.send(HostData::borrowed(bytes), shape));
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let outputs = launch(&*identity, &borrow_all(&inputs), &Default::default())?;
    outputs.buffers.iter().zip(arrays).try_for_each(|(output, (_, bytes))| holds_low_bits(output, bytes))
}

fn h10_every_element_type_passes_through_a_launch(context: &Context) -> Verdict {
    pass_through(&context.open()?, &arrays_of_every_type().collect::<Vec<_>>())
}

/// Signalling and quiet, with either sign.
fn h10_nan_payloads_survive(context: &Context) -> Verdict {
    let singles = [0x7f80_0001_u32, 0xff80_1234, 0x7fc0_beef, 0xffff_ffff];
    let doubles = [0x7ff0_0000_0000_0001_u64, 0xfff0_0000_1234_0000, 0x7ff8_0000_0000_beef, u64::MAX];
    let arrays = [
        (shape_of(F16, &[4]), bytemuck::cast_slice(&[0x7c01_u16, 0xfc12, 0x7e34, 0xffff]).to_vec()),
        (shape_of(BF16, &[4]), bytemuck::cast_slice(&[0x7f81_u16, 0xff92, 0x7fc3, 0xffff]).to_vec()),
        (shape_of(F32, &[4]), bytemuck::cast_slice(&singles).to_vec()),
        (shape_of(F64, &[4]), bytemuck::cast_slice(&doubles).to_vec()),
        (shape_of(C64, &[2]), bytemuck::cast_slice(&singles).to_vec()),
    ];
    pass_through(&context.open()?, &arrays)
}
