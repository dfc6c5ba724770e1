"""What fitted leaves run: small models that a search fits, kept in files beside the spec.

Importing this package loads no numpy. Running a fitted leaf needs numpy, and never scikit-learn.
"""

from bt_harness.fitted.files import adopt, copy_files, files_of, names_in

__all__ = ["adopt", "copy_files", "files_of", "names_in"]
