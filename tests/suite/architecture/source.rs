//! Reads a crate's source as tokens, and finds which file uses which.
//!
//! Comments and `tests` modules are left out. Calls of methods are not followed: only paths are.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The files of a crate, by their path from its root, as in `db/mod.rs`.
pub struct Source(pub BTreeMap<String, SourceFile>);

#[derive(Default)]
pub struct SourceFile {
    pub tokens: Vec<String>,
    /// The structs, enums, traits and type aliases that it defines.
    pub types: Vec<String>,
    /// Every path in it, from `use` trees and from code.
    paths: Vec<Vec<String>>,
    /// The path behind each name that a `use` brings in.
    imports: BTreeMap<String, Vec<String>>,
}

/// A path that is written in the file `from`.
pub struct Reference<'a> {
    pub from: &'a str,
    pub path: String,
    /// The files that import or re-export the item on the way, and last the one that defines it.
    pub trail: Vec<&'a str>,
}

impl Source {
    pub fn new<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let product = files.into_iter().filter(|(name, _)| !name.ends_with("/tests.rs"));
        Self(product.map(|(name, text)| (name.to_owned(), SourceFile::parse(text))).collect())
    }

    pub fn references(&self) -> impl Iterator<Item = Reference<'_>> {
        self.0.iter().flat_map(move |(from, file)| {
            file.paths.iter().map(move |path| Reference { from, path: path.join("::"), trail: self.follow(from, path) })
        })
    }

    /// Each largest set of files that all reach one another, with the references that tie it together.
    pub fn circles(&self) -> BTreeMap<Vec<&str>, Vec<String>> {
        let mut uses: BTreeMap<&str, BTreeMap<&str, String>> = BTreeMap::new();
        for Reference { from, path, trail } in self.references() {
            if let Some(&to) = trail.last()
                && to != from
                && !is_ancestor(to, from)
            {
                uses.entry(from).or_default().entry(to).or_insert(path);
            }
        }
        let reachable: BTreeMap<&str, BTreeSet<&str>> =
            self.0.keys().map(|file| (file.as_str(), reachable_from(file, &uses))).collect();
        let mut circles: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for (from, used) in &uses {
            let circle: Vec<&str> = reachable[from].iter().copied().filter(|to| reachable[to].contains(from)).collect();
            for (to, path) in used.iter().filter(|(to, _)| circle.contains(to)) {
                circles.entry(circle.clone()).or_default().push(format!("{from} uses {path}, of {to}"));
            }
        }
        circles
    }

    /// The trail of `path` as written in `start`. A path to a module, and to no item in it, has none.
    fn follow<'a>(&'a self, start: &'a str, path: &[String]) -> Vec<&'a str> {
        let mut file = start;
        for (index, name) in path.iter().enumerate() {
            let module = module_of(file);
            let next = match name.as_str() {
                "crate" => self.file_of(""),
                "self" => Some(file),
                "super" => self.file_of(module.rsplit_once('/').map_or("", |(parent, _)| parent)),
                child => self.file_of(format!("{module}/{child}").trim_start_matches('/')),
            };
            if let Some(next) = next {
                file = next;
                continue;
            }
            let mut trail = vec![file];
            // An import such as `use url::url` starts with its own name, and leads out of the crate.
            if let Some(import) = self.0[file].imports.get(name).filter(|import| import[0] != *name) {
                trail.extend(self.follow(file, &[import, &path[index + 1..]].concat()));
            }
            return trail;
        }
        Vec::new()
    }

    fn file_of(&self, module: &str) -> Option<&str> {
        let names = if module.is_empty() {
            vec!["lib.rs".into()]
        } else {
            vec![format!("{module}.rs"), format!("{module}/mod.rs")]
        };
        names.iter().find_map(|name| Some(self.0.get_key_value(name)?.0.as_str()))
    }
}

/// `db/write` for `db/write/mod.rs`, and nothing for `lib.rs`.
fn module_of(file: &str) -> &str {
    if file == "lib.rs" { "" } else { file.trim_end_matches("/mod.rs").trim_end_matches(".rs") }
}

/// Whether `file` is the `mod.rs` of a folder that holds `descendant`, at any depth.
fn is_ancestor(file: &str, descendant: &str) -> bool {
    file.strip_suffix("/mod.rs").is_some_and(|folder| descendant.starts_with(&format!("{folder}/")))
}

fn reachable_from<'a>(start: &'a str, uses: &BTreeMap<&'a str, BTreeMap<&'a str, String>>) -> BTreeSet<&'a str> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(file) = pending.pop() {
        pending.extend(uses.get(file).into_iter().flat_map(BTreeMap::keys).filter(|used| reached.insert(**used)));
    }
    reached
}

impl SourceFile {
    fn parse(text: &str) -> Self {
        let mut tokens = Vec::new();
        flatten(text.parse().expect("Rust source"), &mut tokens);
        let mut file = Self::default();
        let mut depth = 0;
        let mut rest = tokens.iter().map(String::as_str).peekable();
        while let Some(token) = rest.next() {
            match token {
                "{" => depth += 1,
                "}" => depth -= 1,
                "use" if rest.peek() != Some(&"<") => file.read_use_tree(&mut rest),
                "struct" | "enum" | "trait" => file.types.extend(rest.next_if(is_name).map(String::from)),
                // Inside braces, `type` is an associated type.
                "type" if depth == 0 => file.types.extend(rest.next_if(is_name).map(String::from)),
                _ if is_name(&token) && rest.peek() == Some(&"::") => {
                    let mut path = vec![token.to_owned()];
                    while rest.next_if_eq(&"::").is_some() {
                        path.extend(rest.next_if(is_name).map(String::from));
                    }
                    file.paths.push(path);
                }
                _ => {}
            }
        }
        Self { tokens, ..file }
    }

    /// Reads from after `use` to its semicolon.
    fn read_use_tree<'a>(&mut self, tokens: &mut impl Iterator<Item = &'a str>) {
        // What each open brace has before it.
        let mut prefixes: Vec<Vec<String>> = vec![Vec::new()];
        let mut path = Vec::new();
        let mut name = None;
        for token in tokens {
            match token {
                "::" => {}
                "{" => {
                    prefixes.push(path.clone());
                    name = None;
                }
                "," | "}" | ";" => {
                    if let Some(name) = name.take() {
                        path.truncate(path.iter().position(|part| part == "as").unwrap_or(path.len()));
                        self.imports.insert(name, path.clone());
                        self.paths.push(path);
                    }
                    match token {
                        ";" => return,
                        "}" => drop(prefixes.pop()),
                        _ => {}
                    }
                    path = prefixes.last().expect("balanced braces").clone();
                }
                "self" if !path.is_empty() => name = path.last().cloned(),
                _ => {
                    path.push(token.to_owned());
                    name = Some(token.to_owned());
                }
            }
        }
    }
}

fn is_name(token: &&str) -> bool {
    token.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// Lists the tokens, with `::` as one.
fn flatten(stream: TokenStream, tokens: &mut Vec<String>) {
    for tree in stream {
        match tree {
            TokenTree::Group(group) => {
                let (open, close) = match group.delimiter() {
                    Delimiter::Brace if tokens.ends_with(&["mod".into(), "tests".into()]) => continue,
                    Delimiter::Bracket if group.to_string().starts_with("[doc =") => continue,
                    Delimiter::Brace => ("{", "}"),
                    _ => ("(", ")"),
                };
                tokens.push(open.into());
                flatten(group.stream(), tokens);
                tokens.push(close.into());
            }
            TokenTree::Punct(mark) if mark.as_char() == ':' && tokens.pop_if(|last| last == ":").is_some() => {
                tokens.push("::".into());
            }
            other => tokens.push(other.to_string()),
        }
    }
}
