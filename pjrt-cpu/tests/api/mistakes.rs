//! Misspelt options, and host data that does not match its shape.

use pjrt_core::backend::{HostLink, create_client};
use pjrt_core::{Channel, ClientOptions, ElementType, ErrorCode, HostArray, HostChannels, HostData, Shape};

use crate::client;

#[test]
fn a_misspelt_option_is_rejected_with_the_nearest_known_one() {
    for (typed, meant) in [
        ("cpu_thread", "cpu_threads"),
        ("memory_limt", "memory_limit"),
        ("devices", "cpu_devices"),
        ("worker-threads", "worker_threads"),
    ] {
        let error = pjrt_cpu::client(&ClientOptions::new().with(typed, 1)).unwrap_err();
        assert_eq!(error.code(), ErrorCode::InvalidArgument);
        assert_eq!(error.message(), format!("unknown option `{typed}`; the nearest known one is `{meant}`"));
    }
    let for_either_backend = ClientOptions::new().with("PJRT_CPU_DEVICES", 2).with("cuda_cache", false);
    assert_eq!(pjrt_cpu::client(&for_either_backend).unwrap().devices().len(), 2);
}

#[test]
fn a_wrapper_has_options_of_its_own() {
    let wrapper = |options: ClientOptions| {
        options.accept("read_later");
        let copies = options.get::<usize>("copies")?.unwrap_or(1);
        create_client(pjrt_cpu::backend(&options.clone().with("cpu_devices", copies))?, &options)
    };
    let options = ClientOptions::new().with("copies", 3).with("cpu_threads", 1).with("read_later", 1);
    assert_eq!(wrapper(options).unwrap().devices().len(), 3);
    assert!(wrapper(ClientOptions::new().with("copise", 3)).unwrap_err().message().ends_with("`copies`"));
}

#[test]
fn host_data_of_another_type_or_length_is_rejected() {
    let client = client();
    let shape = Shape::new(ElementType::F32, [2]).unwrap();
    let memory = client.default_memory();
    let sources = || {
        [
            (HostData::borrowed(&[1_i32, 2]), "holds i32"),
            (HostData::until_transferred(vec![1_f64]), "holds f64"),
            (HostData::zero_copy(vec![1_u32, 2]).with_strides([4]), "holds ui32"),
            (HostData::mutable_zero_copy(vec![1_usize]), "holds ui"),
            (HostData::borrowed(&[1_f32, 2., 3.]), "12"),
            (HostData::borrowed(&[0_u8; 16]), "16"),
        ]
    };
    for (data, cause) in sources() {
        let error = client.buffer_from_host(data, &shape, &memory, None).unwrap_err();
        assert!(error.code() == ErrorCode::InvalidArgument && error.message().contains(cause), "{error}");
    }
    let manager = client.create_transfer_manager(std::slice::from_ref(&shape), &memory).unwrap();
    for (data, cause) in sources() {
        assert!(manager.transfer_array(0, data).unwrap_err().message().contains(cause));
    }
    for (data, cause) in sources() {
        assert!(manager.transfer_chunk(0, 0, data, true).unwrap_err().message().contains(cause));
    }
}

#[test]
fn bytes_parts_and_picked_elements_are_accepted() {
    let client = client();
    let upload = |data, element, count| {
        let shape = Shape::new(element, [count]).unwrap();
        client.buffer_from_host(data, &shape, &client.default_memory(), None).unwrap().to_bytes().wait().unwrap()
    };
    let bytes = [1_f32, 2.].map(f32::to_ne_bytes).concat();
    assert_eq!(upload(HostData::borrowed(&bytes), ElementType::F32, 2), bytes);
    assert_eq!(upload(HostData::borrowed(&[1_f32, 2.]), ElementType::C64, 1), bytes);
    assert_eq!(upload(HostData::borrowed(&[1_f32, 2., 3.]).starting_at(0), ElementType::F32, 2), bytes);
    assert_eq!(upload(HostData::borrowed(&[-1_i8, 2]), ElementType::S4, 2), [15, 2]);
}

#[test]
fn a_receive_of_bytes_takes_no_floats_unless_its_type_is_unknown() {
    let channels = [HostChannels::new().on_recv(1, |stream| stream.fill(HostArray::scalar(1_f32)))];
    let link = HostLink::new(&channels, 1).unwrap();
    assert_eq!(link.recv_bytes(0, Channel::Id(1), 4).unwrap().as_slice::<u8>().unwrap(), 1_f32.to_ne_bytes());
    let error = link.recv(0, Channel::Id(1), &Shape::new(ElementType::U8, [4]).unwrap()).unwrap_err();
    assert!(error.message().contains("expects 4xui8, but got f32"), "{error}");
}
