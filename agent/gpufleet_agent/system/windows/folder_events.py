"""No folder is watched, since an open handle would keep its parent from being renamed."""


class FolderEvents:
    def watch(self, path: str) -> bool:
        return False

    def are_quiet(self) -> bool:
        return True
