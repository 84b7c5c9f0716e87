fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=twinset.proto");
    Ok(tonic_prost_build::configure()
        .type_attribute("Stage", "#[derive(serde::Serialize, serde::Deserialize)]")
        .compile_fds(protox::compile(["twinset.proto"], ["."])?)?)
}
