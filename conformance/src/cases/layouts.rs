//! Y1 to Y4: layouts, sizes and packing.

use pjrt_core::ElementType::*;
use pjrt_core::{Buffer, ErrorCode, HostData, Layout, Result, Shape};

use crate::kit::*;
use crate::probe::Hold;
use crate::{Context, Verdict};

cases! {
    y1_default_layout_is_row_major,
    y1_device_layout_is_honoured_or_refused,
    y1_tiles_are_honoured_or_refused: ours,
    y2_download_writes_the_layout_asked_for,
    y2_reordering_download_waits_for_the_device,
    y2_bad_minor_to_major_is_rejected,
    y2_short_destination_is_rejected,
    y3_on_device_size_of_whole_byte_types,
    y3_on_device_size_is_rounded_once,
    y3_tokens_take_no_bytes,
    y3_padding_is_not_included: ours,
    y4_sub_byte_types_are_packed_low_bits_first,
    y4_spare_bits_are_ignored_and_zero: ours,
}

const DIMS: [usize; 3] = [2, 3, 4];
const ORDERS: [[usize; 3]; 6] = [[2, 1, 0], [2, 0, 1], [1, 2, 0], [1, 0, 2], [0, 2, 1], [0, 1, 2]];

/// A row-major array of [`DIMS`] as it lies in memory with its dimensions in this order, minor to major.
fn laid_out(row_major: &[u8], order: [usize; 3]) -> Vec<u8> {
    let size = row_major.len() / DIMS.iter().product::<usize>();
    let major_first = [order[2], order[1], order[0]];
    let positions = offsets(&major_first.map(|dim| DIMS[dim]), &major_first.map(|dim| [12, 4, 1][dim]));
    positions.into_iter().flat_map(|at| &row_major[at.unsigned_abs() * size..][..size]).copied().collect()
}

fn upload_in(client: &Fixture, bytes: &[u8], shape: &Shape, layout: &Layout) -> Result<Box<dyn Buffer>> {
    client.buffer_from_host(HostData::borrowed(bytes), shape, &client.default_memory(), Some(layout))
}

fn y1_default_layout_is_row_major(context: &Context) -> Verdict {
    let client = context.open()?;
    let (shape, bytes) = (shape_of(U32, &DIMS), noise(96));
    let transposed = laid_out(&bytes, [0, 1, 2]);
    for data in [HostData::borrowed(&bytes), HostData::borrowed(&transposed).with_strides([4, 8, 24])] {
        let buffer = client.send(data, &shape)?;
        equal(buffer.layout(), Layout::row_major(3), "the default layout")?;
        same(&try_read_raw(&buffer, 0, bytes.len())??, &bytes, "the on-device bytes")?;
    }
    Ok(())
}

fn y1_device_layout_is_honoured_or_refused(context: &Context) -> Verdict {
    let client = context.open()?;
    let (shape, bytes) = (shape_of(U32, &DIMS), noise(96));
    for order in ORDERS {
        let layout = Layout::new(order)?;
        let buffer = match upload_in(&client, &bytes, &shape, &layout) {
            Err(error) if error.code() == ErrorCode::Unimplemented && !layout.is_row_major() => continue,
            other => other?,
        };
        equal(&buffer.layout(), &layout, "the reported layout")?;
        same(&try_read_raw(&buffer, 0, bytes.len())??, &laid_out(&bytes, order), "the on-device bytes")?;
        same(&Reading::start(&buffer)?.finish()??, &laid_out(&bytes, order), "a download in the buffer's own layout")?;
        same(&Reading::in_layout(&buffer, Some(&Layout::row_major(3)))?.finish()??, &bytes, "a row-major download")?;
    }
    Ok(())
}

fn y1_tiles_are_honoured_or_refused(context: &Context) -> Verdict {
    let client = context.open()?;
    let tiled = Layout::row_major(2).with_tiles(vec![vec![2, 2]]);
    match upload_in(&client, &noise(16), &shape_of(U8, &[4, 4]), &tiled) {
        Ok(buffer) => equal(buffer.layout(), tiled, "the reported layout"),
        error => refused(error, ErrorCode::Unimplemented, "a tiled layout").map(drop),
    }
}

fn y2_download_writes_the_layout_asked_for(context: &Context) -> Verdict {
    let client = context.open()?;
    for element in [U8, U16, U32, C128, U4] {
        let shape = shape_of(element, &DIMS);
        let bytes: Vec<_> = noise(shape.host_bytes()).into_iter().map(|byte| byte & low_bits(element)).collect();
        let buffer = client.send(HostData::borrowed(&bytes), &shape)?;
        holds_bytes(&buffer, &bytes)?;
        for order in ORDERS {
            let seen = Reading::in_layout(&buffer, Some(&Layout::new(order)?))?.finish()??;
            same(&seen, &laid_out(&bytes, order), format_args!("{shape} with minor-to-major {order:?}"))?;
        }
    }
    Ok(())
}

/// The host may reorder elements itself, and a fence does not hold the host back.
fn y2_reordering_download_waits_for_the_device(context: &Context) -> Verdict {
    let (client, probe) = context.open_probed()?;
    let (shape, bytes) = (shape_of(U32, &DIMS), noise(96));
    let source = client.send(HostData::borrowed(&bytes), &shape)?;
    ready(&source)?;
    let held = probe.hold(Hold::OnStream);
    let copy = source.copy_to_memory(&client.pinned_memory()?)?;
    held.wait_for(1)?;
    let reading = Reading::in_layout(&copy, Some(&Layout::column_major(3)))?;
    drop(held);
    same(&reading.finish()??, &laid_out(&bytes, [0, 1, 2]), "a column-major download")
}

/// A [`Layout`] is always a permutation, but it may be one of another rank.
fn y2_bad_minor_to_major_is_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    let (shape, bytes) = (shape_of(U8, &DIMS), noise(24));
    let buffer = client.send(HostData::borrowed(&bytes), &shape)?;
    for order in [&[0, 0, 1][..], &[1, 2, 3], &[0, 1], &[0, 1, 2, 3]] {
        let started = Layout::new(order).and_then(|layout| Reading::in_layout(&buffer, Some(&layout)));
        rejected(finished(started)?, format_args!("a download with minor-to-major {order:?}"))?;
    }
    Ok(())
}

fn y2_short_destination_is_rejected(context: &Context) -> Verdict {
    let client = context.open()?;
    let buffer = client.put(1)?;
    let into = |bytes| finished(Reading::with(bytes, |destination| buffer.copy_to_host(destination, None)));
    rejected(into(BYTES - 1)?, "a download into too few bytes")?;
    let expected = [bytes_of(&values(1)), &[Reading::UNWRITTEN; 8]].concat();
    same(&into(BYTES + 8)??, &expected, "a destination that is longer than needed")
}

fn sizes_are(client: &Fixture, expected: &[(pjrt_core::ElementType, &[usize], usize)]) -> Verdict {
    expected.iter().try_for_each(|&(element, dims, size)| {
        let shape = shape_of(element, dims);
        let buffer = client.send(HostData::borrowed(&vec![0_u8; shape.host_bytes()]), &shape)?;
        equal(buffer.on_device_size(), size, format_args!("the on-device size of {shape}"))
    })
}

fn y3_on_device_size_of_whole_byte_types(context: &Context) -> Verdict {
    let sizes = [(F32, &[2, 3][..], 24), (Pred, &[9], 9), (BF16, &[], 2), (C128, &[3], 48), (F64, &[4, 0], 0)];
    sizes_are(&context.open()?, &sizes)
}

fn y3_on_device_size_is_rounded_once(context: &Context) -> Verdict {
    sizes_are(&context.open()?, &[(S4, &[3, 3], 5), (U4, &[], 1), (U2, &[5, 1], 2), (S2, &[0], 0), (F4E2M1FN, &[6], 3)])
}

fn y3_tokens_take_no_bytes(context: &Context) -> Verdict {
    let client = context.open()?;
    equal(run1(&*client.compile_mlir(programs::new_token())?, &[])?.on_device_size(), 0, "the size of a token")
}

fn y3_padding_is_not_included(context: &Context) -> Verdict {
    let client = context.open()?;
    sizes_are(&client, &[(U8, &[1], 1), (U8, &[4097], 4097), (F6E2M3FN, &[5], 4)])?;
    let buffer = client.upload(&[1_u8, 2, 3], [3])?;
    equal(buffer.external_reference()?.size(), 3, "the size of an external reference")?;
    rejected(try_read_raw(&buffer, 0, 4)?, "a raw download of padding").map(drop)
}

fn packs_to(client: &Fixture, element: pjrt_core::ElementType, host: &[u8], packed: &[u8]) -> Verdict {
    let shape = shape_of(element, &[host.len()]);
    let buffer = client.send(HostData::borrowed(host), &shape)?;
    same(&try_read_raw(&buffer, 0, packed.len())??, packed, format_args!("the on-device bytes of {shape}"))?;
    holds_low_bits(&buffer, host)
}

fn y4_sub_byte_types_are_packed_low_bits_first(context: &Context) -> Verdict {
    let client = context.open()?;
    packs_to(&client, S4, &[1, 2, 3, 0x0f, 5, 6], &[0x21, 0xf3, 0x65])?;
    packs_to(&client, U2, &[1, 2, 3, 0, 2, 0, 0, 1], &[0b00_11_10_01, 0b01_00_00_10])
}

fn y4_spare_bits_are_ignored_and_zero(context: &Context) -> Verdict {
    let client = context.open()?;
    packs_to(&client, S4, &[1, 2, 3, 0xff, 5], &[0x21, 0xf3, 0x05])?;
    packs_to(&client, U2, &[0xfd, 0x06, 0x80], &[0b00_00_10_01])?;
    packs_to(&client, F6E3M2FN, &[0xff, 0xc0, 0xea], &[0x3f, 0xa0, 0x02])?;

    let (of, input) = ("tensor<3xui4>", client.send(HostData::borrowed(&[0_u8, 1, 2]), &shape_of(U4, &[3]))?);
    let body = format!("%not = stablehlo.not %a0 : {of}\n    return %not : {of}");
    let invert = client.compile_mlir(programs::with_signature("invert", &format!("(%a0: {of}) -> {of}"), &body))?;
    same(&try_read_raw(&run1(&*invert, &[&input])?, 0, 2)??, &[0xef, 0x0d], "the on-device bytes of a result")
}
