"""Downloads of pretrained weights, and the folder that keeps them."""

from numtensor.base.namespaces import publish
from numtensor.hub.cache import get_dir, load_state_dict_from_url, set_dir
from numtensor.hub.downloads import download_url_to_file

__all__ = ["download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]

publish(__name__)
