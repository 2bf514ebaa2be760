"""Hyperparameters for reading, batching and augmenting data."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, Literal

from pydantic import PositiveInt, field_validator

from mxtrain.settings.declare import Condition, Group, setting, with_setting

MAX_CLASSES = 100_000
MAX_CHANNELS = 4
MAX_INPUT_SIDE = 4096
DEFAULT_BATCH = 64
FOLDS = 5
_MAX_BATCH = 1 << 20


def _reading(text: str, *formats: str) -> Condition:
    return Condition(text, lambda config: config.facts.data.formats.intersection(formats))


ON_IMAGES = Condition("to images", lambda config: config.summary.is_image)
_TABLES = ("table", "image table")
_OF_FEATURES = _reading("to tables of features", "table")
_NO_OWN_VALIDATION = Condition(
    "where the job has no validation data", lambda c: not c.facts.data.came_with_validation
)
_PLAIN_CROPS = Condition("without random_resized_crop", lambda c: not c.data.random_resized_crop)


class DataSettings(Group):
    seed: int = setting(
        0,
        "Random seed for the initial weights, the sample order, augmentation and validation "
        "splits.",
        "random_seed",
        ge=0,
        lt=2**63,
    )
    batch_size: int | None = setting(
        None,
        "Samples per step on each host, split across its devices. Default: 64.",
        "mini_batch_size",
        gt=0,
        le=_MAX_BATCH,
    )
    global_batch_size: int | None = setting(
        None,
        "Samples per step across all hosts. Use it instead of `batch_size` if the job may resume "
        "on a different number of hosts.",
        gt=0,
        le=_MAX_BATCH,
    )
    image_shape: tuple[PositiveInt, ...] | None = setting(
        None,
        "The network's input shape: `channels,height,width`, `height,width`, or the side of a "
        "square. At most 4 channels and 4,096 pixels per side. With a table, each row is then "
        "read as an image in channel, row, column order. Default: the data's own shape for "
        "arrays, and for files that all have one size of up to 224 pixels; for files of mixed "
        "sizes up to 64 pixels, a square of the largest shorter side; otherwise `3,224,224`.",
        "image_size",
        "input_size",
    )
    resize: int | None = setting(
        None,
        "Scales each image so that its shorter side has this length, before cropping. Implies "
        "`image_fit=crop`. Default: 8/7 of the input's side for photos that need scaling (256 for "
        "224).",
        gt=0,
        le=2 * MAX_INPUT_SIDE,
        only=ON_IMAGES,
    )
    image_fit: Literal["crop", "whole"] = setting(
        "crop",
        "How to fit an image to the input shape. `crop` scales it and cuts out the centre; "
        "`whole` stretches the whole image to the input's height and width. `recipe=auto` usually "
        "chooses `whole`, unless `resize` or `random_crop` is set.",
        only=ON_IMAGES,
    )
    num_classes: int | None = setting(
        None,
        "Number of classes. With numeric labels, it can add classes above the highest one. It "
        "also resolves ambiguous labels, such as `A` and `a`, or numbers that look like a "
        "quantity. Default: detected from the data.",
        "classes",
        gt=1,
        le=MAX_CLASSES,
    )
    num_training_samples: int | None = setting(
        None,
        "Number of training samples, accepted for compatibility. The job always counts the "
        "samples itself, and logs any difference. Setting it together with `num_classes`, and "
        "without `network` or `recipe=auto`, gives a classifier the defaults of AWS's built-in "
        "algorithm.",
        "num_examples",
        gt=0,
    )
    label_column: str | None = setting(
        None,
        "The table column that contains the label (a name or a zero-based index; -1 is the last), "
        "or the label's attribute in a manifest. For regression it can list several, separated by "
        "commas. Default: the column named `label`, `labels`, `class` or `target`; then the only "
        "text column; then `y` or `category`; then the first. The job stops if another column is "
        "as likely.",
        only=_reading("to tables and manifests", *_TABLES, "manifest"),
    )
    ignore_columns: str | None = setting(
        None,
        "Table columns to exclude from the features, as comma-separated names or indices.",
        only=_reading("to tables", *_TABLES),
    )
    image_column: str | None = setting(
        None,
        "The table column that contains image paths or ids, with or without file extensions. "
        "Default: detected from the data.",
        only=_reading("to tables of images", "image table"),
    )
    header: bool | None = setting(
        None,
        "Whether the table's first full row contains column names. Default: detected from the "
        "data.",
        only=_reading("to tables", *_TABLES),
    )
    delimiter: str | None = setting(
        None,
        "The table's delimiter: one ASCII character, `tab` or `space`. Default: detected from the "
        "first rows, among comma, semicolon, tab, vertical bar and spaces.",
        only=_reading("to tables", *_TABLES),
    )
    decimal_mark: Literal["point", "comma"] | None = setting(
        None,
        "The table's decimal separator. Set it if the only commas are in ambiguous cells such as "
        "`1,250`. Default: detected from each column, or else from the other columns.",
        only=_reading("to tables", *_TABLES),
    )
    categorical_columns: str | None = setting(
        None,
        "Table columns to treat as categorical whatever they contain, such as postal codes, as "
        "comma-separated names or indices. Default: text columns, and repeating integers in a "
        "column named like `zip_code` or `store_id`.",
        only=_OF_FEATURES,
    )
    numeric_columns: str | None = setting(
        None,
        "Table columns to treat as numeric features even if they look like ids, codes or dates, "
        "as comma-separated names or indices.",
        only=_OF_FEATURES,
    )
    missing_values: str | None = setting(
        None,
        "Extra strings or numbers that mark a missing value in a table's features, such as "
        "`-999`, separated by commas. Empty cells, `NA`, `N/A`, `NaN`, `null` and `?` are "
        "recognized already.",
        only=_OF_FEATURES,
    )
    date_order: Literal["day_first", "month_first"] | None = setting(
        None,
        "How to read a table's ambiguous dates, such as 1/2/2024. Default: detected from dates "
        "such as 13/02/2024.",
        only=_OF_FEATURES,
    )
    encoding: str | None = setting(
        None,
        "The text encoding of all tables, lists and manifests: any Python codec, such as `cp1250` "
        "or `gbk`. Default: detected for each file, among UTF-8, UTF-16, UTF-32, Windows-1252, "
        "Windows-1251 and Shift-JIS.",
        only=_reading("to text files", *_TABLES, "list", "manifest"),
    )
    validation_split: float = setting(
        0.0,
        "Fraction of the training samples to hold out for validation. The split is stratified by "
        "class, or by the first target for regression, and keeps near-duplicates together. For a "
        "dated table it takes the latest rows.",
        ge=0,
        lt=1,
        only=_NO_OWN_VALIDATION,
    )
    validation_folds: int = setting(
        0,
        "Number of cross-validation folds to run. The exported model still trains on all samples. "
        "Each fold trains an extra model without a fifth of the samples and evaluates it on that "
        "fifth, which adds up to 80% of the training time. For a dated table, each fold holds out "
        "a tenth and trains only on earlier rows.",
        ge=0,
        le=FOLDS,
        only=Condition(
            "without validation data or validation_split",
            lambda c: not (c.facts.data.came_with_validation or c.data.validation_split),
        ),
    )
    split_by: str | None = setting(
        None,
        "How to split a table for validation. Name a column of dates or numbers to hold out the "
        "latest rows, or a column of ids to keep each id's rows together. `random` ignores both. "
        "Default: detected from the data.",
        only=_NO_OWN_VALIDATION,
    )
    max_bad_samples: int = setting(
        0,
        "Number of unreadable or invalid samples to skip, over all hosts and channels, before the "
        "job fails. They are listed in `output/data/skipped-samples.jsonl`.",
        ge=0,
        le=10_000,
    )
    image_cache_mb: int = setting(
        1024,
        "Memory per host, in MiB, for caching small decoded images. The training set is cached "
        "first and then the validation set, each only if all of it fits.",
        ge=0,
        only=ON_IMAGES,
    )

    augmentation_type: Literal["crop", "crop_color", "crop_color_transform"] | None = setting(
        None,
        "An augmentation preset. `crop` turns on `random_crop` and `random_flip`. `crop_color` "
        "adds `hue_shift=36`, `saturation_shift=50` and `lightness_shift=50`. "
        "`crop_color_transform` also adds `max_rotation=10`, `max_shear=0.1` and "
        "`max_stretch=0.25`. Values that you set override the preset.",
    )
    random_crop: bool = setting(
        False, "Crops at a random position instead of the centre.", "rand_crop", only=_PLAIN_CROPS
    )
    crop_padding: int | None = setting(
        None,
        "Width in pixels of the black border added before `random_crop`. Default: an eighth of "
        "the side if `resize` leaves no margin, otherwise 0.",
        "pad_size",
        "pad",
        ge=0,
        le=MAX_INPUT_SIDE,
        only=_PLAIN_CROPS,
    )
    random_resized_crop: bool = setting(
        False,
        "Crops a random area with an aspect ratio from 3:4 to 4:3, and scales it to the input.",
    )
    min_crop_area: float = setting(
        0.08,
        "Minimum fraction of the image's area that `random_resized_crop` keeps.",
        "min_random_area",
        gt=0,
        le=1,
        only=with_setting("random_resized_crop"),
    )
    random_flip: bool = setting(
        False, "Flips each image horizontally with probability 0.5.", "random_mirror", "rand_mirror"
    )
    brightness: float = setting(
        0.0, "Scales brightness by a random factor within 1 ± this value.", ge=0, le=1
    )
    contrast: float = setting(
        0.0, "Scales contrast by a random factor within 1 ± this value.", ge=0, le=1
    )
    saturation: float = setting(
        0.0, "Scales saturation by a random factor within 1 ± this value.", ge=0, le=1
    )
    hue_shift: int = setting(
        0,
        "Maximum random hue shift, on a scale where 180 is a full circle.",
        "max_random_h",
        "random_h",
        ge=0,
        le=180,
    )
    saturation_shift: int = setting(
        0,
        "Maximum random shift of HSL saturation, on a scale of 0 to 255.",
        "max_random_s",
        "random_s",
        ge=0,
        le=255,
    )
    lightness_shift: int = setting(
        0,
        "Maximum random shift of HSL lightness, on a scale of 0 to 255.",
        "max_random_l",
        "random_l",
        ge=0,
        le=255,
    )
    max_rotation: float = setting(
        0.0,
        "Maximum random rotation, in degrees.",
        "max_random_rotate_angle",
        "max_rotate_angle",
        ge=0,
        le=180,
    )
    max_shear: float = setting(
        0.0, "Maximum random shear ratio.", "max_random_shear_ratio", "max_shear_ratio", ge=0, le=1
    )
    max_stretch: float = setting(
        0.0,
        "Scales the aspect ratio by a random factor within 1 ± this value.",
        "max_random_aspect_ratio",
        "max_aspect_ratio",
        ge=0,
        lt=1,
    )
    min_scale: float = setting(
        1.0, "Minimum random zoom factor.", "min_random_scale", ge=0.1, le=10
    )
    max_scale: float = setting(
        1.0, "Maximum random zoom factor.", "max_random_scale", ge=0.1, le=10
    )

    @field_validator(
        "label_column",
        "ignore_columns",
        "image_column",
        "categorical_columns",
        "numeric_columns",
        "missing_values",
        "split_by",
        mode="before",
    )
    @classmethod
    def _columns_as_text(cls, columns: Any) -> Any:
        """From Python, a column may be given as an index, and several columns as a list."""
        if isinstance(columns, list | tuple):
            return ",".join(map(str, columns))
        return str(columns) if isinstance(columns, Integral) else columns

    @field_validator("image_shape")
    @classmethod
    def _possible_shape(cls, shape: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if shape is None:
            return None
        if not 1 <= len(shape) <= 3:
            raise ValueError("should be channels,height,width, or height,width, or one side")
        if len(shape) == 3 and shape[0] > MAX_CHANNELS:
            raise ValueError(f"should start with 1 to {MAX_CHANNELS} channels, as in 3,224,224")
        return shape * 2 if len(shape) == 1 else shape

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, text: str | None) -> str | None:
        text = {"tab": "\t", "\\t": "\t", "space": " "}.get((text or "").lower(), text)
        if text and (len(text) > 1 or not text.isascii() or text in '"\r\n'):
            raise ValueError("should be one ASCII character, or tab or space")
        return text

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError(
                "is not a known encoding; try utf-8, cp1252, cp1251 or shift_jis"
            ) from None
        return name

    def global_batch(self, hosts: int) -> int:
        return self.global_batch_size or (self.batch_size or DEFAULT_BATCH) * hosts

    @property
    def missing_texts(self) -> tuple[str, ...]:
        # SageMaker's clients send a list as "['a', 'b']".
        parts = (self.missing_values or "").strip("[]").split(",")
        return tuple(filter(None, (part.strip(" '\"").casefold() for part in parts)))

    @property
    def warps(self) -> bool:
        zooms = self.min_scale != 1 or self.max_scale != 1
        return zooms or any((self.max_rotation, self.max_shear, self.max_stretch))

    @property
    def recolours(self) -> bool:
        shifts = self.hue_shift, self.saturation_shift, self.lightness_shift
        return any((self.brightness, self.contrast, self.saturation, *shifts))

    @property
    def moves(self) -> bool:
        return self.random_crop or self.random_resized_crop or self.random_flip or self.warps

    @property
    def augments(self) -> bool:
        return self.moves or self.recolours

    def conflicts(self) -> Iterator[str]:
        if max(self.image_shape or (0,)) > MAX_INPUT_SIDE:
            yield f"image_shape has a side over the limit of {MAX_INPUT_SIDE} pixels."
        if self.batch_size and self.global_batch_size:
            yield "batch_size and global_batch_size are both set; keep one."
        if self.resize and self.image_shape and self.resize < min(self.image_shape[-2:]):
            yield (
                f"resize={self.resize} is smaller than the crop size in image_shape; increase it."
            )
        if self.resize and self.image_fit == "whole":
            yield ("resize applies only to cropping, and image_fit=whole does not crop; keep one.")
        if self.min_scale > self.max_scale:
            yield ("min_scale is greater than max_scale; lower min_scale or raise max_scale.")
        if self.crop_padding and not (self.random_crop or self.augmentation_type):
            yield "crop_padding has no effect without random_crop; set random_crop=true."
