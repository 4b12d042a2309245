//! Models in files and in bytes, and dumps.

use std::fs;

use tenlift::{DType, Format, Model, Ops, Options, Program, Stage, Type};
use tenlift_graph::internal::*;

use crate::support::{model, random, repository, stage};

fn with_weights() -> Model {
    seeded(0)
}

fn seeded(seed: u64) -> Model {
    let b = tenlift::builder("dense");
    let x = b.input("x", Type::new(DType::F32, [16, 512])).unwrap();
    let product = b.matmul(x, b.constant(random(DType::F32, &[512, 512], seed)), false, true).unwrap();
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
    let model = Model::load(folder.path().join("paged.tl")).unwrap();
    let graph = model.graph().unwrap();
    let weight = graph.values().values().find_map(|data| match &data.definition {
        tenlift_graph::Definition::Constant(weight) => Some(weight.bytes().as_ptr().addr()),
        _ => None,
    });
    let holds_weight = |line: &str| {
        let mut ends = line.split([' ', '-']).map(|end| usize::from_str_radix(end, 16).ok());
        (ends.next().flatten()..ends.next().flatten()).contains(&weight)
    };
    let resident_kilobytes = || {
        let maps = fs::read_to_string("/proc/self/smaps").unwrap();
        let mut lines = maps.lines().skip_while(|line| !holds_weight(line));
        lines.find_map(|line| line.strip_prefix("Rss:")?.trim().strip_suffix(" kB")?.parse::<usize>().ok()).unwrap()
    };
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
fn a_loaded_model_does_not_depend_on_its_files() {
    let (folder, original) = (tempfile::tempdir().unwrap(), seeded(3));
    for name in ["m.tl", "m.onnx"] {
        original.save(folder.path().join(name)).unwrap();
    }
    fs::write(folder.path().join("m.bytes"), original.to_bytes().unwrap()).unwrap();
    let loaded = ["m.tl", "m.onnx", "m.bytes"].map(|name| Model::load(folder.path().join(name)).unwrap());
    for file in fs::read_dir(folder.path()).unwrap() {
        fs::write(file.unwrap().path(), [0xff; 4096]).unwrap();
    }
    assert!(loaded.iter().all(|model| result(model) == result(&original)));
}

#[test]
fn a_saved_graph_takes_its_own_weights_or_none() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    seeded(3).save(at("m.tl")).unwrap();
    for (from, to) in [("m.tl", "both.tl"), ("m.tl.safetensors", "both.tl.safetensors"), ("m.tl", "alone.tl")] {
        fs::copy(at(from), at(to)).unwrap();
    }
    assert!(result(&Model::load(at("alone.tl")).unwrap()) == result(&seeded(3)));
    seeded(4).save(at("m.tl")).unwrap();
    assert!(result(&Model::load(at("m.tl")).unwrap()) == result(&seeded(4)));
    assert!(result(&Model::load(at("both.tl")).unwrap()) == result(&seeded(3)));
    assert!(Model::load(at("alone.tl")).unwrap_err().message().contains("does not hold this graph's weights"));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 5);

    // What a save leaves if it is killed between replacing the weights and replacing the graph.
    fs::rename(at("both.tl"), at("m.tl")).unwrap();
    fs::rename(at("both.tl.safetensors"), at(".m.tl.safetensors.replaced")).unwrap();
    assert!(result(&Model::load(at("m.tl")).unwrap()) == result(&seeded(3)));
}

#[test]
fn a_save_that_cannot_write_the_graph_keeps_the_old_weights() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    seeded(3).save(at("m.tl")).unwrap();
    fs::rename(at("m.tl"), at("kept.tl")).unwrap();
    fs::create_dir(at("m.tl")).unwrap();
    seeded(4).save(at("m.tl")).unwrap_err();
    assert!(result(&Model::load(at("kept.tl")).unwrap()) == result(&seeded(3)));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[cfg(unix)]
#[test]
fn saving_keeps_the_permissions_of_what_it_replaces() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    for (name, mode) in [("m.tl", 0o640), ("m.onnx", 0o400)] {
        fs::write(at(name), "").unwrap();
        fs::set_permissions(at(name), PermissionsExt::from_mode(mode)).unwrap();
        with_weights().save(at(name)).unwrap();
    }
    let modes = ["m.tl", "m.tl.safetensors", "m.onnx"].map(|name| at(name).metadata().unwrap().permissions().mode());
    assert_eq!(modes.map(|mode| mode & 0o777), [0o640, 0o640, 0o400]);
}

#[cfg(target_os = "linux")]
#[test]
fn saving_keeps_the_list_of_who_may_read() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    // The owner and user 1234 may read and write, and the group may not. Each entry is a tag, rights and an id.
    let entries = [(1u16, 6u16, u32::MAX), (2, 6, 1234), (4, 0, u32::MAX), (16, 6, u32::MAX), (32, 0, u32::MAX)];
    let mut list = 2u32.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        list.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    ["listed.tl", "plain.tl"].into_iter().for_each(|name| fs::write(at(name), "").unwrap());
    xattr::set(at("listed.tl"), "system.posix_acl_access", &list).unwrap();
    xattr::set(folder.path(), "system.posix_acl_default", &list).unwrap();
    for (name, expected) in [("listed.tl", Some(list)), ("plain.tl", None)] {
        with_weights().save(at(name)).unwrap();
        for file in [name.into(), format!("{name}.safetensors")] {
            assert_eq!(xattr::get(at(&file), "system.posix_acl_access").unwrap(), expected, "{file}");
        }
    }
}

#[cfg(unix)]
#[test]
fn a_link_stands_for_the_file_that_it_leads_to() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir(at("run")).unwrap();
    for (link, file) in [("latest.tl", "run/m.tl"), ("latest.onnx", "run/m.onnx")] {
        seeded(1).save(at(file)).unwrap();
        std::os::unix::fs::symlink(file, at(link)).unwrap();
        let loaded = |name| result(&Model::load(at(name)).unwrap());
        let first = loaded(file);
        assert!(loaded(link) == first);
        seeded(2).save(at(link)).unwrap();
        assert!(at(link).is_symlink() && loaded(file) != first && loaded(file) == loaded(link));
    }
    let _socket = std::os::unix::net::UnixListener::bind(at("socket.onnx")).unwrap();
    assert!(seeded(1).save(at("socket.onnx")).unwrap_err().message().contains("not a regular file"));
}

#[test]
fn a_tensor_that_is_not_wanted_may_have_any_dtype() {
    let folder = tempfile::tempdir().unwrap();
    let header = r#"{"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},"b":{"dtype":"F8_E5M2","shape":[1],"data_offsets":[1,2]}}"#;
    let path = folder.path().join("mixed");
    fs::write(&path, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[7, 9]].concat()).unwrap();
    assert_eq!(tenlift::read_safetensors_if(&path, |name| name == "a").unwrap()[0].1.bytes(), [7]);
    assert!(tenlift::read_safetensors(&path).unwrap_err().message().contains("`b` has the dtype F8_E5M2"));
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

#[test]
fn complex_weights_survive_bytes() {
    for dtype in [DType::C64, DType::C128] {
        let (b, weights) = (tenlift::builder("weights"), random(dtype.real(), &[5000, 2], 0).paired_into(dtype));
        b.output("y", b.constant(weights.clone())).unwrap();
        let copy = Model::from_bytes(Model::from(b.finish().unwrap()).to_bytes().unwrap()).unwrap();
        let found = copy.compile(&Options::new()).unwrap().call(&[]).unwrap().remove(0);
        assert!(Type::of(&found) == Type::of(&weights) && found.bytes() == weights.bytes());
    }
}
