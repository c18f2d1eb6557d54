"""The errors that a user is meant to read."""


class DCFormerError(Exception):
    """One line that says what is wrong and what to do, with the code and HTTP status that go with it."""

    code = "internal_error"
    status = 500


class ImageError(DCFormerError):
    """One image cannot be answered. Other images, and the model, are not affected."""

    code = "bad_image"
    status = 400


class EmptyImage(ImageError):
    code = "empty_image"


class CorruptImage(ImageError):
    code = "corrupt_image"


class TruncatedImage(ImageError):
    code = "truncated_image"


class UnsupportedImage(ImageError):
    code = "unsupported_image"
    status = 415


class ImageTooLarge(ImageError):
    code = "image_too_large"
    status = 413


def cut_short(kind: str = "JPEG") -> TruncatedImage:
    return TruncatedImage(f"the {kind} file is truncated: its data ends before the picture does; send the whole file")


class BadBundle(DCFormerError):
    code = "bad_bundle"


class BackendUnavailable(DCFormerError):
    """This backend cannot run this bundle on this machine."""

    code = "backend_unavailable"


class BackendFailed(DCFormerError):
    """The backend broke while it ran a batch."""

    code = "backend_failed"
    status = 503


class BadOption(DCFormerError, ValueError):
    code = "bad_option"
    status = 400


class WrongTask(DCFormerError):
    """A model was asked for what it does not do."""

    code = "wrong_task"
    status = 400


class UnreadableFile(ImageError):
    code = "unreadable_file"


class ExportFailed(DCFormerError):
    code = "export_failed"


class FolderInUse(ExportFailed):
    code = "folder_in_use"
