//! A foreign plugin whose arrays are column-major, and whose downloads ignore the layout that is asked for.

use std::sync::Arc;

use pjrt_capi::export;
use pjrt_core::{Buffer, Client, ErrorCode, HostData, HostDestination, Layout, Result, lend};

use crate::toy::{Toy, as_foreign};

const VALUES: [u8; 6] = [1, 2, 3, 4, 5, 6];
const BY_COLUMNS: [u8; 6] = [1, 4, 2, 5, 3, 6];

/// One that tells its layouts through XLA's extension, and one that has only the older function.
fn clients() -> [Arc<dyn Client>; 2] {
    [true, false].map(|has_layouts| {
        let (plugin, raw) = export::in_process(Toy::client(None)).unwrap();
        // SAFETY: it is a new client of the same functions.
        unsafe { as_foreign(plugin, has_layouts).adopt(raw) }.unwrap()
    })
}

fn downloaded(buffer: &dyn Buffer, layout: Option<&Layout>) -> Result<Vec<u8>> {
    let (lent, returned) = lend(vec![0_u8; buffer.shape().host_bytes()]);
    buffer.copy_to_host(HostDestination::new(lent), layout)?.wait()?;
    returned.wait()
}

#[test]
fn a_download_has_the_layout_that_was_asked_for() {
    for client in clients() {
        let matrix = client.upload(&VALUES, [2, 3]).unwrap();
        assert_eq!(matrix.layout(), Layout::column_major(2));
        assert_eq!(matrix.to_vec::<u8>().wait().unwrap(), VALUES);
        assert_eq!(downloaded(&matrix, None).unwrap(), BY_COLUMNS);
        assert_eq!(downloaded(&matrix, Some(&Layout::column_major(2))).unwrap(), BY_COLUMNS);
        let tiled = Layout::row_major(2).with_tiles(vec![vec![2, 2]]);
        assert_eq!(downloaded(&matrix, Some(&tiled)).unwrap_err().code(), ErrorCode::Unimplemented);

        // `np.arange(12).reshape(2, 2, 3).transpose(2, 0, 1).ravel()`
        let cube = client.upload(&Vec::from_iter(0..12_u8), [2, 2, 3]).unwrap();
        let seen = downloaded(&cube, Some(&Layout::new([1, 0, 2]).unwrap())).unwrap();
        assert_eq!(seen, [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]);
    }
}

#[test]
fn a_copy_to_another_client_has_that_clients_layout() {
    let [source, destination] = clients();
    let matrix = source.upload(&VALUES, [2, 3]).unwrap();
    // A download that kept the order would hide an upload that did.
    assert_eq!(matrix.to_vec::<u8>().wait().unwrap(), VALUES);
    let copy = matrix.copy_to_client(&*destination, &destination.default_memory()).unwrap();
    assert_eq!(downloaded(&copy, None).unwrap(), BY_COLUMNS);

    let manager = source.create_transfer_manager(std::slice::from_ref(copy.shape()), &source.default_memory()).unwrap();
    manager.transfer_array(0, HostData::until_transferred(VALUES.to_vec())).unwrap();
    assert_eq!(downloaded(&manager.retrieve_buffer(0).unwrap(), None).unwrap(), BY_COLUMNS);
}

#[test]
fn an_ignored_device_layout_and_an_argument_in_another_layout_are_refused() {
    let [client, _] = clients();
    let matrix = client.upload(&VALUES, [2, 3]).unwrap();
    let upload =
        |layout| client.buffer_from_host(HostData::borrowed(&VALUES), matrix.shape(), matrix.memory(), Some(&layout));
    upload(Layout::column_major(2)).unwrap();
    assert_eq!(upload(Layout::row_major(2)).unwrap_err().code(), ErrorCode::Unimplemented);
    let error = client.compile_mlir("").unwrap().run(&[&matrix]).unwrap_err();
    assert_eq!(error.message(), "argument 0 of `growing` must have minor-to-major [1, 0], but has [0, 1]");
}

#[test]
fn a_cpu_plugin_is_not_asked_to_transpose() {
    let (plugin, raw) = export::in_process(Toy::named("cpu", None)).unwrap();
    // SAFETY: it is a new client of the same functions.
    let client = unsafe { as_foreign(plugin, true).adopt(raw) }.unwrap();
    let matrix = client.upload(&VALUES, [2, 3]).unwrap();
    assert_eq!(matrix.copy_to_memory(matrix.memory()).unwrap().to_vec::<u8>().wait().unwrap(), VALUES);
    let layout = Layout::column_major(2);
    let uploaded = client.buffer_from_host(HostData::borrowed(&VALUES), matrix.shape(), matrix.memory(), Some(&layout));
    assert_eq!(uploaded.unwrap_err().code(), ErrorCode::Unimplemented);
}
