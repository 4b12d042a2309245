//! The `tenlift` command, as a script calls it.

use std::fs;
use std::io::{Cursor, Write};
use std::process::{Command, Stdio};

use tempfile::TempDir;

const SCALE: &str = "graph scale(%x: f32[N, 3]) {\n  %y = mul(%x, 2.0)\n  return %y\n}\n";
const SUMMARY: &str = "y: f32[2, 3]\n  [0.0, 2.0, 4.0, 6.0, 8.0, 10.0]\n";

/// A folder to run the command in.
struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &[u8])]) -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        folder.write("m.tl", SCALE);
        files.iter().for_each(|(name, bytes)| folder.write(name, bytes));
        folder
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.path().join(name)).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// In `line`, `~` stands for a space within an argument.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tenlift"));
        command.current_dir(self.0.path()).args(line.split(' ').map(|argument| argument.replace('~', " ")));
        command
    }

    #[track_caller]
    fn succeeds(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, words: &str) {
        let output = self.command(line).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
        assert!(message.starts_with("error: ") && message.contains(words) && output.stdout.is_empty(), "{message}");
    }
}

fn npy(version: u8, descriptor: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descriptor}, 'fortran_order': {fortran}, 'shape': {shape}, }}  \n");
    let length = (header.len() as u32).to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &length[..if version == 1 { 2 } else { 4 }], header.as_bytes(), data].concat()
}

fn elements(order: [u8; 6], bytes: fn(f32) -> [u8; 4]) -> Vec<u8> {
    order.into_iter().flat_map(|value| bytes(value.into())).collect()
}

fn plain_elements() -> Vec<u8> {
    elements([0, 1, 2, 3, 4, 5], f32::to_le_bytes)
}

fn plain() -> Vec<u8> {
    npy(1, "'<f4'", "False", "(2, 3)", &plain_elements())
}

fn npz(names: &[&str]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for name in names {
        let deflated = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
        archive.start_file(name, deflated).unwrap();
        let text = || npy(1, "'<U1'", "False", "(1,)", b"a\0\0\0");
        archive.write_all(&if name.starts_with("text") { text() } else { plain() }).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn arrays_are_read_however_they_were_saved() {
    let folder = Folder::with(&[]);
    for array in [
        plain(),
        npy(2, "'<f4'", "False", "(2, 3)", &plain_elements()),
        npy(3, "'>f4'", "False", "(2, 3)", &elements([0, 1, 2, 3, 4, 5], f32::to_be_bytes)),
        npy(1, "'<f4'", "True", "(2, 3)", &elements([0, 3, 1, 4, 2, 5], f32::to_le_bytes)),
    ] {
        folder.write("a=b c.npy", array);
        assert_eq!(folder.succeeds("run m.tl --input x=a=b~c.npy"), SUMMARY);
    }
    folder.write("empty.npy", npy(1, "'<f4'", "False", "(0, 3)", &[]));
    assert_eq!(folder.succeeds("run m.tl --input x=empty.npy"), "y: f32[0, 3]\n  []\n");

    let header = br#"{"x":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}}"#;
    folder.write("x.safetensors", [&(header.len() as u64).to_le_bytes(), &header[..], &plain_elements()].concat());
    folder.write("x.npz", npz(&["x.npy", "expected.npy", "text.npy"]));
    assert_eq!(folder.succeeds("run m.tl --inputs x.safetensors"), SUMMARY);
    assert_eq!(folder.succeeds("run m.tl --inputs x.npz"), SUMMARY);
}

#[test]
fn text_is_read_however_it_was_saved() {
    let text = format!("\u{feff}# caf\u{e9}\r\n{}", SCALE.trim_end().replace('\n', "\r\n").replace("  ", "\t"));
    let folder = Folder::with(&[("x.npy", &plain()), ("my model.TL", text.as_bytes())]);
    assert_eq!(folder.succeeds("run my~model.TL --input x=x.npy"), SUMMARY);
    fs::write(folder.0.path().join("returns.tl"), text.replace("\r\n", "\r")).unwrap();
    assert_eq!(folder.succeeds("run returns.tl --input x=x.npy"), SUMMARY);
    let piped = fs::File::open(folder.0.path().join("my model.TL")).unwrap();
    assert_eq!(folder.command("run - --input x=x.npy").stdin(piped).output().unwrap().stdout, SUMMARY.as_bytes());
}

#[test]
fn outputs_are_files_that_stay_in_their_folder() {
    let text = r#"graph f(%s: i16[]) { %h = cast(%s, bf16) return "../up" = %s, "a/b" = %s, "A_b" = %h }"#;
    let folder = Folder::with(&[("f.tl", text.as_bytes()), ("s.npy", &npy(1, "'<i2'", "False", "()", &[7, 0]))]);
    assert_eq!(folder.succeeds("run f.tl --input s=s.npy --output out/deep"), "");
    assert_eq!(folder.list("out"), ["deep"]);
    assert_eq!(folder.list("out/deep"), ["A_b_2.npy", "_.._up.npy", "a_b.npy"]);
    let widened = fs::read(folder.0.path().join("out/deep/A_b_2.npy")).unwrap();
    let array = npyz::NpyFile::new(&widened[..]).unwrap();
    assert!(array.shape().is_empty() && widened.len() % 64 == 4);
    assert_eq!(array.into_vec::<f32>().unwrap(), [7.0]);
}

#[test]
fn bad_input_gets_one_message_and_writes_nothing() {
    let folder =
        Folder::with(&[("x.npy", &plain()), ("other.npz", &npz(&["z.npy"])), ("cut.tl", &SCALE.as_bytes()[..40])]);
    let arrays: [(&[u8], &str); 11] = [
        (&npy(1, "'<f8'", "False", "(1, 3)", &[0; 24]), "input `x` must be f32[N, 3], not f64[1, 3]"),
        (&npy(1, "'<f4'", "False", "(3, 2)", &[0; 24]), "input `x` must be f32[N, 3], not f32[3, 2]"),
        (&npy(1, "'<f4'", "False", "(9000000000, 3)", &[0; 24]), "cut short"),
        (&npy(1, "'<f4'", "False", "(9000000000000000, 9000000)", &[]), "limit"),
        (&npy(1, "'|O'", "False", "(2,)", b"\x80\x04"), "pickled"),
        (&npy(1, "[('a', '<f4')]", "False", "(2,)", &[0; 8]), "records"),
        (&npy(1, "'<c32'", "False", "(1,)", &[0; 32]), "no dtype for `<c32`"),
        (&plain()[..30], "header"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\x80\x04\x95", "pickle"),
        (b"", "empty"),
    ];
    for (bytes, words) in arrays {
        folder.write("bad.npy", bytes);
        folder.fails("run m.tl --input x=bad.npy --output out", words);
    }
    folder.write("pick.tl", "graph f(%x: f32[2, 3]) { %y = gather(%x, %i) return %y }".replace("])", "], %i: u8[1])"));
    folder.write("i.npy", npy(1, "'|u1'", "False", "(1,)", &[2]));
    folder.fails("run pick.tl --input x=x.npy --input i=i.npy --output out", "out of range");
    folder.fails("run m.tl --output out", "input `x` is missing");
    folder.fails("run m.tl --input z=x.npy", "there is no input `z`");
    folder.fails("run m.tl --input x=absent.npy", "cannot read absent.npy");
    folder.fails("run m.tl --inputs other.npz", "holds (z), but the inputs are (x)");
    folder.fails("run m.tl --inputs x.npy", "a single array");
    folder.fails("run m.tl --input x=x.npy --dim N=5", "must be f32[5, 3]");
    folder.fails("run m.tl --dim M=5", "no symbolic size `M`; it has N");
    folder.fails("run m.tl --input x=x.npy --output x.npy", "cannot write to x.npy");
    folder.fails("run cut.tl", "cut.tl");
    folder.fails("run absent.onnx", "cannot read absent.onnx");
    folder.fails("dump m.tl --target riscv64gc-unknown-linux-gnu", "unknown target");
    folder.fails("ops matmull", "did you mean `matmul`");
    assert!(folder.list("out").is_empty());
}

#[test]
fn bad_usage_exits_with_two() {
    let folder = Folder::with(&[]);
    for line in ["run", "run m.tl --dim N", "run m.tl --input x", "dump m.tl --stage last", "run m.tl --isa mmx", "go"]
    {
        assert_eq!(folder.command(line).output().unwrap().status.code(), Some(2), "{line}");
    }
}

#[test]
fn a_model_goes_through_export_and_back() {
    let folder = Folder::with(&[("x.npy", &plain())]);
    folder.succeeds("export m.tl --output M.ONNX");
    folder.succeeds("export M.ONNX --output back.tl");
    assert_eq!(folder.succeeds("run M.ONNX --input x=x.npy"), SUMMARY);
    assert_eq!(folder.succeeds("run back.tl --input x=x.npy"), SUMMARY);
    let whole = fs::read(folder.0.path().join("M.ONNX")).unwrap();
    folder.write("cut.onnx", &whole[..whole.len() / 2]);
    folder.fails("run cut.onnx --input x=x.npy", "cut.onnx");
}

#[test]
fn gradients_and_batches_come_from_flags() {
    let text = "graph f(%x: f32[3]) { %squares = mul(%x, %x) %y = sum(%squares) return %y }";
    let folder = Folder::with(&[("f.tl", text.as_bytes()), ("x.npy", &plain())]);
    assert_eq!(folder.succeeds("run f.tl --grad --vmap --input x=x.npy"), SUMMARY.replace("y:", "grad_x:"));
}

#[test]
fn every_stage_and_format_can_be_dumped() {
    let folder = Folder::with(&[]);
    let all = folder.succeeds("dump m.tl --stage all");
    for stage in ["graph", "optimized", "loops", "fused", "scheduled", "plan", "clif", "asm"] {
        let alone = folder.succeeds(&format!("dump m.tl --stage {stage}"));
        assert!(alone.lines().count() > 3 && all.contains(&format!("=== {stage} ===\n{alone}")), "{stage}");
    }
    assert!(folder.succeeds("dump m.tl --format dot").starts_with("digraph"));
    assert_eq!(folder.succeeds("dump m.tl --format html").matches("<section").count(), 8);
}

#[test]
fn the_environment_fills_in_what_flags_leave_out() {
    let folder = Folder::with(&[]);
    let bench = |flags: &str, name: &str, value: &str| {
        let output = folder.command(&format!("bench m.tl --json --time 0{flags}")).env(name, value).output().unwrap();
        serde_json::from_slice::<serde_json::Value>(&output.stdout)
            .map_err(|_| String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(bench("", "TENLIFT_NUM_THREADS", "3").unwrap()["threads"], 3);
    assert_eq!(bench(" --threads 1", "TENLIFT_NUM_THREADS", "3").unwrap()["threads"], 1);
    assert!(bench("", "TENLIFT_ISA", "mmx").unwrap_err().contains("TENLIFT_ISA is `mmx`"));
    assert!(bench("", "TENLIFT_WINOGRAD", "no").unwrap_err().contains("must be true or false"));
    let report = bench(" --profile --dim N=100", "TENLIFT_DUMP", "dumps").unwrap();
    assert_eq!((&report["inputs"][0], &report["kernels"][0]["launches"]), (&"x: f32[100, 3]".into(), &1.into()));
    assert_eq!((&report["kernels"][0]["tasks"], &report["speedup_bounds"]["16"]), (&1.into(), &1.0.into()));
    // The two kernels that find the machine's limits are compiled too.
    assert_eq!(folder.list("dumps").len(), 3);
    let report = bench(" --profile --dim N=1000000", "TENLIFT_NUM_THREADS", "2").unwrap();
    let (tasks, bound) = (report["kernels"][0]["tasks"].as_f64().unwrap(), &report["speedup_bounds"]["16"]);
    assert!(tasks > 16.0 && (bound.as_f64().unwrap() - tasks / (tasks / 16.0).ceil()).abs() < 0.01, "{report}");
}

#[test]
fn the_other_commands_answer() {
    let folder = Folder::with(&[]);
    assert!(folder.succeeds("check m.tl").starts_with("y: agrees with the interpreter"));
    assert!(folder.succeeds("bench m.tl --profile --time 0").contains("GFLOP/s"));
    assert!(folder.succeeds("ops").lines().any(|line| line.starts_with("softmax ")));
    assert!(folder.succeeds("ops matmul_v2").starts_with("matmul(a, b, transpose_a=false, transpose_b=false)"));
    assert!(folder.succeeds("completions bash").contains("--random-inputs"));
}

#[test]
fn compile_writes_a_header_and_an_object() {
    let folder = Folder::with(&[]);
    let header = |name: &str| fs::read_to_string(folder.0.path().join("out").join(name)).unwrap();
    folder.fails("compile m.tl --output out --name my-model", "is not a C identifier");
    folder.fails("compile m.tl --output out --dim M=2", "no symbolic size `M`");
    assert_eq!(folder.list(""), ["m.tl"]);
    folder.succeeds("compile m.tl --output out --hint N=4");
    folder.succeeds(
        "compile m.tl -o out --name arm --target aarch64-unknown-linux-gnu --isa neon --feature i8mm --dim N=2",
    );
    assert_eq!(folder.list("out"), ["arm.h", "arm.o", "model.h", "model.o"]);
    assert!(header("model.h").contains("model_INPUT_x, /* x: f32[N, 3] */"));
    assert!(header("arm.h").contains("x: f32[2, 3]") && header("arm.h").contains("AArch64 with neon, dotprod, i8mm"));
}

#[test]
fn a_closed_pipe_is_quiet() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Folder::with(&[]).command("ops").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn the_manuals_commands_run() {
    let (folder, root) = (Folder::with(&[]), concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    let manual = fs::read_to_string(format!("{root}/docs/cli.md")).unwrap();
    let lines: Vec<_> = manual.lines().filter_map(|line| line.strip_prefix("tenlift ")).collect();
    assert!(!lines.is_empty());
    for line in lines {
        assert!(folder.command(line).current_dir(root).output().unwrap().status.success(), "{line}");
    }
}
