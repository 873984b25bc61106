//! Uses the runtime as another project would: `downstream cpu` or `downstream cuda`.

use std::sync::Arc;

use pjrt_core::{Client, ClientOptions, ElementType, Error, HostData, Result, Shape};

const SQUARE: &str = "func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
  %square = stablehlo.multiply %x, %x : tensor<2xi32>
  return %square : tensor<2xi32>
}";

fn open(backend: &str) -> Result<Arc<dyn Client>> {
    match backend {
        "cpu" => pjrt_cpu::client(&ClientOptions::new()),
        "cuda" => pjrt_cuda::client(&ClientOptions::new()),
        _ => Err(Error::invalid_argument(format!("there is no backend `{backend}`"))),
    }
}

/// The input comes only after the result has been polled, so the executor must really be woken.
async fn square(client: Arc<dyn Client>, values: [i32; 2]) -> Result<Vec<i32>> {
    let manager = client.create_transfer_manager(&[Shape::new(ElementType::S32, [2])?], &client.default_memory())?;
    let results = client.compile_mlir(SQUARE)?.run(&[&manager.retrieve_buffer(0)?])?;
    let fill = async { manager.transfer_array(0, HostData::borrowed(&values)) };
    let ((), squares, ()) =
        futures_util::future::try_join3(results[0].ready_event(), results[0].to_vec(), fill).await?;
    Ok(squares)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = open(&std::env::args().nth(1).unwrap_or_default())?;
    assert_eq!(futures_executor::block_on(square(client.clone(), [2, 3]))?, [4, 9]);

    let tokio = tokio::runtime::Runtime::new()?;
    let tasks: Vec<_> = (0..16).map(|n| (n, tokio.spawn(square(client.clone(), [n, -1])))).collect();
    for (n, task) in tasks {
        assert_eq!(tokio.block_on(task)??, [n * n, 1]);
    }
    println!("{}: right under block_on and under tokio", client.platform().name());
    Ok(())
}
