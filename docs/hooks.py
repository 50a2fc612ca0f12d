"""A MkDocs hook that lets pages link to any file of the repository, as plain Markdown does.

MkDocs serves only `docs/`. Linked files outside it are added to the site under `repository/`.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

DOCS = Path(__file__).resolve().parent
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def site_path(path):
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"repository/{path.relative_to(DOCS.parent).as_posix()}"


def on_files(files, config):
    pages = [Path(file.abs_src_path) for file in files.documentation_pages()]
    while pages:
        page = pages.pop()
        for link in LINK.findall(page.read_text("utf-8")):
            target = (page.parent / link).resolve()
            if target.is_file() and site_path(target) not in files.src_uris:
                place = {"abs_src_path": str(target), "inclusion": InclusionLevel.NOT_IN_NAV}
                files.append(File.generated(config, site_path(target), **place))
                if target.suffix == ".md":
                    pages.append(target)
    return files


def on_page_markdown(markdown, page, **_):
    folder, site_folder = Path(page.file.abs_src_path).parent, posixpath.dirname(page.file.src_uri)

    def relink(link):
        return posixpath.relpath(site_path((folder / link[0]).resolve()), site_folder or ".")

    def unless_folder(link):
        """A site cannot list a folder, so only the link's text stays."""
        return link[1] if (folder / link[2]).is_dir() else link[0]

    return LINK.sub(relink, re.sub(r"\[([^][]+)\]\(([\w./-]+)\)", unless_folder, markdown))
