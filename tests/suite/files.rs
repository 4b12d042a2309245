//! Models in files and in bytes, and dumps.

use std::fs;

use tenlift::{DType, Format, Model, Ops, Options, Program, Stage, Type};

use crate::support::{model, random, repository, stage};

fn with_weights() -> Model {
    let b = tenlift::builder("dense");
    let x = b.input("x", Type::new(DType::F32, [16, 512])).unwrap();
    let product = b.matmul(x, b.constant(random(DType::F32, &[512, 512], 0)), false, true).unwrap();
    b.output("y", b.add(product, b.constant(random(DType::F16, &[512], 1))).unwrap()).unwrap();
    b.finish().unwrap().into()
}

fn result(model: &Model) -> Vec<f32> {
    model.compile(&Options::new()).unwrap().call(&[random(DType::F32, &[16, 512], 2).view()]).unwrap()[0].to_vec()
}

#[test]
fn a_model_survives_files_and_bytes() {
    let (folder, model) = (tempfile::tempdir().unwrap(), with_weights());
    let path = folder.path().join("my model.TL");
    model.save(&path).unwrap();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    let loaded = Model::load(&path).unwrap();
    // Saving over the files that are mapped leaves the loaded model whole.
    loaded.save(&path).unwrap();
    for copy in [loaded, Model::load(&path).unwrap(), Model::from_bytes(model.to_bytes().unwrap()).unwrap()] {
        assert_eq!(copy.inputs(), model.inputs());
        assert!(result(&copy) == result(&model));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_pages_of_packed_weights_are_given_back() {
    let folder = tempfile::tempdir().unwrap();
    with_weights().save(folder.path().join("paged.tl")).unwrap();
    let resident_kilobytes = || {
        let maps = fs::read_to_string("/proc/self/smaps").unwrap();
        let mut lines = maps.lines().skip_while(|line| !line.ends_with("paged.tl.safetensors"));
        lines.find_map(|line| line.strip_prefix("Rss:")?.trim().strip_suffix(" kB")?.parse::<usize>().ok()).unwrap()
    };
    let model = Model::load(folder.path().join("paged.tl")).unwrap();
    model.to_bytes().unwrap();
    assert!(resident_kilobytes() >= 1024);
    let _program = model.compile(&Options::new()).unwrap();
    assert!(resident_kilobytes() < 200, "{} kB", resident_kilobytes());
}

#[test]
fn what_is_not_a_model_is_called_what_it_is() {
    let folder = tempfile::tempdir().unwrap();
    with_weights().save(folder.path().join("m.tl")).unwrap();
    let (text, weights) = (folder.path().join("m.tl"), folder.path().join("m.tl.safetensors"));
    let (text, weights) = (fs::read_to_string(text).unwrap(), fs::read(weights).unwrap());
    fs::write(folder.path().join("short"), &weights[..weights.len() / 2]).unwrap();
    let naming = |file: &str| text.replace("m.tl.safetensors", file).into_bytes();
    let cases: [(&str, &[u8]); 9] = [
        ("a.onnx", b""),
        ("b.onnx", b"version https://git-lfs.github.com/spec/v1\n"),
        ("c.onnx", b"\x80\x04\x95"),
        ("d.tl", b"\xff\xfeg\0r\0"),
        ("e.tl", b"# fine\n# caf\xe9\n"),
        ("f.safetensors", &weights),
        ("g.tl", &naming("../m.tl.safetensors")),
        ("h.tl", &naming("short")),
        ("i.tl", &naming("absent")),
    ];
    let messages = cases.map(|(name, bytes)| {
        fs::write(folder.path().join(name), bytes).unwrap();
        Model::load(folder.path().join(name)).unwrap_err().to_string().replace(folder.path().to_str().unwrap(), ".")
    });
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn a_failed_save_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let model = model("graph f(%x: f32[2]) { return %x }");
    fs::create_dir(folder.path().join("taken.tl")).unwrap();
    for name in ["taken.tl", "missing/m.tl", "m.txt"] {
        assert!(model.save(folder.path().join(name)).unwrap_err().message().contains(name));
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn the_plan_shows_homes_and_control_flow() {
    let text = "graph f(%x: f32[N, 8], %again: bool[]) {
        %mean = mean(%x, axis=0)
        %y = if %again { %a = sub(%x, %mean) return %a } else { return %x }
        return %y
    }";
    insta::assert_snapshot!(stage(&model(text), Stage::Plan));
}

#[test]
fn another_target_can_be_dumped_but_not_run() {
    let model = Model::load(repository("docs/examples/attention.tl")).unwrap();
    let options = Options::new().target("aarch64-unknown-linux-gnu");
    let asm = Program::new(&model, &options).unwrap().dump(&[Stage::Asm], Format::Text, None).unwrap();
    assert!(asm.contains("fmla v"));
    assert!(model.compile(&options).unwrap_err().message().contains("another target"));
}

#[test]
fn names_stay_plain_text_in_dumps() {
    let name = "../\"><script>alert(1)</script>\\";
    let b = tenlift::builder(name);
    b.set_source(name);
    let x = b.input(name, Type::new(DType::F32, [tenlift::Int::symbol(name)])).unwrap();
    b.output(name, b.exp(x).unwrap()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let dumps = folder.path().join("dumps");
    let program = Model::from(b.finish().unwrap()).compile(&Options::new().dump(&dumps)).unwrap();

    let html = program.dump(Stage::ALL, Format::Html, None).unwrap();
    assert_eq!((html.matches("<script").count(), html.matches("</script").count()), (1, 1));
    for section in html.split("<section").skip(1) {
        assert!(section.contains("data-ops=\"0\""), "the op is not traced into {section}");
    }
    let dot = program.dump(&[], Format::Dot, None).unwrap().replace("\\\\", "").replace("\\\"", "");
    assert!(dot.contains("subgraph cluster_0") && dot.lines().all(|line| line.matches('"').count() % 2 == 0));
    assert!(dot.split('"').step_by(2).all(|outside_quotes| !outside_quotes.contains("script")));

    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    let written: Vec<_> = fs::read_dir(dumps).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!((written.len(), fs::read_dir(&written[0]).unwrap().count()), (1, Stage::ALL.len() + 2));
}
