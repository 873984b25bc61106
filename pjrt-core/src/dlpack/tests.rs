use std::ffi::c_void;
use std::sync::Arc;

use super::{DlpackTensor, Exported, abi};
use crate::tests::fake::{Rig, address_of, value_of};
use crate::{AlignedVec, ElementType, ErrorCode, Shape};

/// Another library's 2×3 tensor over the numbers from 0, and a token that lives as long as it does.
fn foreign(change: impl FnOnce(&mut abi::Versioned)) -> (*mut c_void, std::sync::Weak<AlignedVec<i32>>) {
    let values = Arc::new(AlignedVec::from_slice(&[0, 1, 2, 3, 4, 5, 6, 7]));
    let tensor = abi::Tensor {
        data: values.as_ptr().cast_mut().cast(),
        device_type: 1,
        device_id: 0,
        rank: 2,
        data_type: abi::DataType { code: 0, bits: 32, lanes: 1 },
        dims: const { &[2, 3] }.as_ptr(),
        strides: std::ptr::null(),
        byte_offset: 0,
    };
    let (context, deleter) = (std::ptr::null_mut(), Some(Exported::<abi::Versioned>::delete as abi::Deleter));
    let mut managed = abi::Versioned { version: [1, 0], context, deleter, flags: 0, tensor };
    change(&mut managed);
    let alive = Arc::downgrade(&values);
    (Exported::leak(managed, DlpackTensor { tensor, flags: 0, _owner: Box::new(values) }), alive)
}

fn import(rig: &Rig, managed: *mut c_void) -> crate::Result<Box<dyn crate::Buffer>> {
    // SAFETY: the tests pass each tensor once.
    rig.client.import_dlpack(unsafe { DlpackTensor::from_raw(managed) }?, None, None)
}

#[test]
fn the_structs_are_laid_out_as_in_c() {
    use std::mem::offset_of;
    assert_eq!(
        (size_of::<abi::Tensor>(), offset_of!(abi::Tensor, data_type), offset_of!(abi::Tensor, dims)),
        (48, 20, 24)
    );
    assert_eq!((offset_of!(abi::Versioned, deleter), offset_of!(abi::Versioned, tensor)), (16, 32));
    assert_eq!(offset_of!(abi::Unversioned, deleter), 56);
}

#[test]
fn every_type_but_the_token_goes_out_and_back_at_one_address() {
    let rig = Rig::new(&[]);
    for &element in ElementType::ALL.iter().filter(|&&element| element != ElementType::Token) {
        let buffer = rig.client.zeros(&Shape::new(element, [3, 5]).unwrap(), &rig.client.default_memory()).unwrap();
        let back = import(&rig, buffer.to_dlpack(None).unwrap().into_raw()).unwrap();
        assert_eq!((back.shape(), address_of(&back)), (buffer.shape(), address_of(&buffer)));
    }
    assert_eq!(rig.stats().live_allocations, 0);
}

#[test]
fn an_export_outlives_the_donation_of_its_buffer() {
    let rig = Rig::new(&[]);
    let buffer = rig.scalar(4);
    let managed = buffer.to_dlpack(None).unwrap().into_raw_unversioned().unwrap();
    assert_eq!(value_of(&rig.run("increment", &[&buffer]).unwrap()), 5);
    // SAFETY: it has just been exported.
    let tensor = unsafe { DlpackTensor::from_raw_unversioned(managed) }.unwrap();
    assert_eq!(value_of(&rig.client.import_dlpack(tensor, None, None).unwrap()), 4);
    assert_eq!(rig.stats().live_allocations, 0);
}

/// Does what the consumer of an unversioned tensor of `i32` may: reads `count` elements, overwrites them, deletes it.
fn consume(managed: *mut c_void, count: usize) -> Vec<i32> {
    // SAFETY: the tests pass each tensor once, and it is dense with so many elements.
    unsafe {
        let tensor = DlpackTensor::from_raw_unversioned(managed).unwrap();
        let elements = std::slice::from_raw_parts_mut(tensor.tensor.data.cast::<i32>(), count);
        let seen = elements.to_vec();
        elements.fill(-1);
        seen
    }
}

#[test]
fn the_consumer_of_an_unversioned_tensor_cannot_change_a_buffer() {
    let rig = Rig::new(&[]);
    let buffer = rig.client.upload(&[1, 2, 3], [3]).unwrap();
    for tensor in [buffer.to_dlpack(None), buffer.copy_to_dlpack(None)] {
        assert_eq!(consume(tensor.unwrap().into_raw_unversioned().unwrap(), 3), [1, 2, 3]);
        assert_eq!(buffer.to_vec::<i32>().wait().unwrap(), [1, 2, 3]);
    }
    for (element, dims) in [(ElementType::U4, [3, 5]), (ElementType::F32, [0, 2])] {
        let buffer = rig.client.zeros(&Shape::new(element, dims).unwrap(), &rig.client.default_memory()).unwrap();
        let managed = buffer.to_dlpack(None).unwrap().into_raw_unversioned().unwrap();
        // SAFETY: it has just been exported.
        let tensor = unsafe { DlpackTensor::from_raw_unversioned(managed) }.unwrap();
        let back = rig.client.import_dlpack(tensor, None, None).unwrap();
        assert_eq!(back.to_bytes().wait().unwrap(), buffer.to_bytes().wait().unwrap());
    }
}

#[test]
fn a_foreign_read_only_tensor_is_copied_or_refused_when_it_loses_its_flag() {
    let unversioned = |device_type| {
        let (managed, alive) = foreign(|managed| {
            managed.flags = abi::READ_ONLY;
            managed.tensor.strides = const { &[1, 2] }.as_ptr();
            managed.tensor.device_type = device_type;
        });
        let values = alive.upgrade().unwrap();
        // SAFETY: it has just been made.
        (unsafe { DlpackTensor::from_raw(managed) }.unwrap().into_raw_unversioned(), values)
    };
    let (managed, values) = unversioned(abi::CPU);
    assert_eq!(consume(managed.unwrap(), 6), [0, 2, 4, 1, 3, 5]);
    assert_eq!(values[..], [0, 1, 2, 3, 4, 5, 6, 7]);
    assert!(unversioned(2).0.unwrap_err().message().contains("copy_to_dlpack"));
}

#[test]
fn an_import_shares_the_memory_until_its_buffer_goes() {
    let rig = Rig::new(&[]);
    let (managed, alive) = foreign(|_| ());
    let buffer = import(&rig, managed).unwrap();
    assert_eq!(address_of(&buffer).as_ptr(), alive.upgrade().unwrap().as_ptr().cast_mut().cast());
    assert_eq!(buffer.to_vec::<i32>().wait().unwrap(), [0, 1, 2, 3, 4, 5]);
    drop(buffer);
    assert_eq!(alive.strong_count(), 0);
}

#[test]
fn a_strided_or_misaligned_host_tensor_is_copied() {
    let rig = Rig::new(&[]);
    let transposed = foreign(|managed| managed.tensor.strides = const { &[1, 2] }.as_ptr());
    let shifted = foreign(|managed| managed.tensor.byte_offset = 8);
    for ((managed, alive), expected) in [(transposed, [0, 2, 4, 1, 3, 5]), (shifted, [2, 3, 4, 5, 6, 7])] {
        let buffer = import(&rig, managed).unwrap();
        assert_eq!(buffer.to_vec::<i32>().wait().unwrap(), expected);
        assert_eq!(alive.strong_count(), 0);
    }
}

#[test]
fn a_bad_tensor_is_refused_and_deleted() {
    use ErrorCode::{InvalidArgument, Unimplemented};
    let rig = Rig::new(&[]);
    let refused = |change: fn(&mut abi::Versioned), code, cause| {
        let (managed, alive) = foreign(change);
        let error = import(&rig, managed).unwrap_err();
        assert!(error.code() == code && error.message().contains(cause), "{error:?}");
        assert_eq!(alive.strong_count(), 0);
    };
    refused(|managed| managed.version = [2, 0], Unimplemented, "DLPack 2.0");
    refused(|managed| managed.tensor.data_type.lanes = 4, Unimplemented, "4 lanes");
    refused(|managed| managed.tensor.device_type = 2, InvalidArgument, "(2, 0)");
    refused(|managed| managed.tensor.rank = -1, InvalidArgument, "rank of -1");
    refused(|managed| managed.tensor.dims = std::ptr::null(), InvalidArgument, "null");
    refused(|managed| managed.tensor.dims = const { &[2, -3] }.as_ptr(), InvalidArgument, "negative");
    refused(|managed| managed.tensor.strides = const { &[i64::MAX, 1] }.as_ptr(), InvalidArgument, "overflow");
    refused(|managed| managed.tensor.data = std::ptr::null_mut(), InvalidArgument, "no data");
    assert_eq!(import(&rig, std::ptr::null_mut()).unwrap_err().code(), InvalidArgument);
}
