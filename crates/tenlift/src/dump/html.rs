//! The stages side by side on one page. Names from the model appear only as escaped text; ops are linked by number.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Listing;
use crate::Stage;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub(super) fn page(name: &str, listings: &BTreeMap<Stage, Listing>) -> String {
    let mut numbers: HashMap<&str, usize> = HashMap::new();
    let (mut toggles, mut columns) = (String::new(), String::new());
    for (stage, listing) in listings {
        let shown = listings.len() < 5 || matches!(stage, Stage::Graph | Stage::Loops | Stage::Scheduled | Stage::Asm);
        let (checked, hidden) = if shown { (" checked", "") } else { ("", " hidden") };
        toggles += &format!("<label><input type=\"checkbox\" value=\"{stage}\"{checked}> {stage}</label>");
        columns += &format!("<section id=\"{stage}\"{hidden}><h2>{stage}</h2><div class=\"code\">");
        for block in listing.lines.chunk_by(|a, b| a.1 == b.1) {
            let ops: BTreeSet<usize> = (block[0].1.iter().filter(|source| !source.is_empty()))
                .map(|source| {
                    let next = numbers.len();
                    *numbers.entry(source).or_insert(next)
                })
                .collect();
            let ops = ops.iter().map(usize::to_string).collect::<Vec<_>>().join(" ");
            let attributes = if ops.is_empty() { String::new() } else { format!(" data-ops=\"{ops}\" tabindex=\"0\"") };
            let text: String = block.iter().map(|(text, _)| escape(text) + "\n").collect();
            columns += &format!("<pre{attributes}>\n{text}</pre>");
        }
        columns += "</div></section>\n";
    }
    let name = escape(name);
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n<title>{name} - tenlift</title>\n\
         <style>\n{STYLE}</style>\n\
         <header><h1>{name}</h1>{toggles}<span>Pick an op or a kernel to see it in every stage.</span></header>\n\
         <main>\n{columns}</main>\n<script>\n{SCRIPT}</script>\n</html>\n"
    )
}
