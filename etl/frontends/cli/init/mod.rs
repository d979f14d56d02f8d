//! `etld init`: writes a project that runs as it is. It never overwrites a file.

mod crontab;
mod templates;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser};

use self::crontab::UserColumn;
use self::templates::NewProject;
pub use self::templates::{BUILT_IN as BUILT_IN_TEMPLATES, ProjectTemplate};
use super::{Invocation, print, schema};
use crate::engine::operations::{OperationError, Result};

#[derive(Args)]
pub struct InitArgs {
    /// The project's folder; it is made if it is missing
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// What the project does
    #[arg(long, default_value = BUILT_IN_TEMPLATES[0].name, ignore_case = true)]
    template: String,
    /// Make a pipeline of each job in this crontab, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "template")]
    from_crontab: Option<PathBuf>,
    /// Each job names its user, as in /etc/crontab [default: judged from the file]
    #[arg(long, requires = "from_crontab")]
    user_column: bool,
}

/// Gives the command `init` its choices of `--template`, which are known only once the applications have registered.
pub(super) fn offer_templates(init: clap::Command, templates: &[ProjectTemplate]) -> clap::Command {
    let choices = templates.iter().map(|template| PossibleValue::new(template.name).help(template.about));
    init.mut_arg("template", |argument| argument.value_parser(PossibleValuesParser::new(choices)))
}

impl InitArgs {
    pub(super) fn execute(self, invocation: &Invocation) -> Result<()> {
        let config = self.dir.join("etld.toml");
        if config.symlink_metadata().is_ok() {
            let cause = "is there already, and init overwrites nothing; name another folder";
            return Err(OperationError::Usage(format!("{} {cause}", config.display())));
        }
        let mut project = match &self.from_crontab {
            Some(path) => {
                let user_column = if self.user_column { UserColumn::Present } else { UserColumn::Detect };
                NewProject::for_crontab(crontab::read(path, user_column, invocation.plugins.registry.apps())?)
            }
            None => {
                let chosen = invocation
                    .plugins
                    .templates
                    .iter()
                    .find(|template| template.name.eq_ignore_ascii_case(&self.template));
                chosen.expect("clap has checked the name").new_project()
            }
        };
        project.files.push(("etld.schema.json", format!("{:#}\n", schema::of(&invocation.plugins.registry))));
        // The config is last, so that an init that failed half way can be repeated.
        project.files.push(("etld.toml", format!("#:schema ./etld.schema.json\n{}", project.config)));

        for (name, contents) in &project.files {
            let path = self.dir.join(name);
            let is_new = create(&path, contents).map_err(|error| cannot_write(&path, &error))?;
            if is_new {
                print(format!("wrote {}", path.display()));
            } else {
                print(format!("kept  {}: it was there already, so check that it fits", path.display()));
            }
        }
        if !project.notes.is_empty() {
            print(format!("\n{}", project.notes.join("\n")));
        }
        print(format!("\nNext, in the folder {}", self.dir.display()));
        project.next_commands.iter().for_each(|line| print(format!("  {line}")));
        print("Without Docker: export the variables of .env, then `etld run` or `etld daemon`.");
        Ok(())
    }
}

/// Writes the file unless there is one, and says whether it did.
fn create(path: &Path, contents: &str) -> io::Result<bool> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    match File::create_new(path) {
        Ok(mut file) => file.write_all(contents.as_bytes()).map(|()| true).inspect_err(|_| drop(fs::remove_file(path))),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> OperationError {
    let advice = match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            r#"; in Docker, give `docker run` --user "$(id -u):$(id -g)" -v "$PWD:/project""#
        }
        _ => "",
    };
    OperationError::Failed(format!("cannot write {}: {error}{advice}", path.display()))
}
