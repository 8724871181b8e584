"""Python values as stored text, in Polygene's forms, and as keys that sort."""

from cassorm.values.annotations import codec_for
from cassorm.values.codec import Codec
from cassorm.values.errors import Unfit, UnsupportedType
from cassorm.values.ordering import NULL_KEY, order_key, prefix_range

__all__ = ["NULL_KEY", "Codec", "Unfit", "UnsupportedType", "codec_for", "order_key", "prefix_range"]
