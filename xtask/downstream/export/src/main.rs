use pjrt_rust::{ClientOptions, Export, Model, Result, Weights};

fn main() -> Result<()> {
    let client = pjrt_rust::cpu::client(&ClientOptions::new())?;
    let model = Model::new(&client, Export::open("mlp.jax")?, Weights::open("mlp.safetensors")?)?;
    for batch in [1, 2, 37] {
        let x: Vec<f32> = (0..4 * batch).map(|i| i as f32 / 100.).collect();
        let results = model.run(&[&client.upload(&x, [batch, 4])?])?;
        println!("{:?}", results.get("logits")?.to_vec::<f32>().wait()?);
    }
    Ok(())
}
