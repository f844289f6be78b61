"""A package index in a folder, with tiny wheels."""

import zipfile


class Index:
    def __init__(self, project):
        self.folder = project.folder / "index"
        del project.env["PIP_NO_INDEX"]
        project.env["PIP_INDEX_URL"] = self.folder.as_uri()
        self.folder.mkdir()

    def add(
        self, name, version, code="", requires=(), yanked=False, tag="py3-none-any", files=None
    ):
        module = name.replace("-", "_")
        wheel, info = self.folder / name / f"{module}-{version}-{tag}.whl", f"{module}-{version}"
        wheel.parent.mkdir(exist_ok=True)
        metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        files = (files or {f"{module}/__init__.py": f"__version__ = {version!r}\n{code}"}) | {
            f"{info}.dist-info/METADATA": "\n".join(
                metadata + [f"Requires-Dist: {each}" for each in requires]
            ),
            f"{info}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}",
        }
        record = f"{info}.dist-info/RECORD"
        files[record] = "".join(f"{path},,\n" for path in [*files, record])
        with zipfile.ZipFile(wheel, "w") as archive:
            for path, content in files.items():
                archive.writestr(path, content)
        with (wheel.parent / "index.html").open("a") as page:
            flag = ' data-yanked=""' if yanked else ""
            page.write(f'<a href="{wheel.as_uri()}"{flag}>{wheel.name}</a>\n')
        return wheel
