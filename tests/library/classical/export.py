"""Writes the small models beside it, as their exporters do by default.

It needs the packages of bench/requirements.txt, and pandas.
"""

import pathlib

import lightgbm
import numpy as np
import onnxmltools
import pandas
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common import data_types
from sklearn import compose, ensemble, impute, linear_model, preprocessing, svm
from sklearn.feature_extraction import DictVectorizer
from sklearn.pipeline import make_pipeline

random = np.random.default_rng(0)
X = random.standard_normal((60, 4), np.float32)
GAPS = np.where(random.random(X.shape) < 0.15, np.nan, X)
REAL = X @ np.float32([1, -2, 0.5, 1])
TWO = (REAL > 0).astype(int)
FOUR = np.digitize(REAL, [-1.5, 0, 1.5])
NAMES = np.array(["cat", "dog", "émeu", "fox"])[FOUR]
ROWS = [("X", FloatTensorType([None, 4]))]


def sklearn_models():
    small = {"n_estimators": 3, "max_depth": 4, "random_state": 0}
    scaled = impute.SimpleImputer(), preprocessing.StandardScaler()
    for name, model, features, targets in [
        ("forest_of_two", ensemble.RandomForestClassifier(**small), GAPS, TWO * 5 + 2),
        ("forest_of_names", ensemble.RandomForestClassifier(**small), GAPS, NAMES),
        ("boosted", ensemble.GradientBoostingClassifier(**small), X, TWO),
        ("logistic", make_pipeline(*scaled, linear_model.LogisticRegression()), GAPS, NAMES),
        ("ridge", make_pipeline(preprocessing.Normalizer(), linear_model.Ridge()), X, REAL),
        ("svc", svm.SVC(probability=True, random_state=0), X, FOUR),
        ("svc_of_two", svm.SVC(kernel="poly"), X, TWO),
        ("svr", svm.SVR(kernel="sigmoid"), X, REAL),
    ]:
        yield name, skl2onnx.to_onnx(model.fit(features, targets), X[:1])


def boosters():
    model = xgboost.XGBClassifier(n_estimators=3, max_depth=3).fit(GAPS, FOUR)
    yield "xgboost", onnxmltools.convert_xgboost(model, initial_types=ROWS)
    small = {"n_estimators": 3, "min_child_samples": 4, "min_data_per_group": 2, "verbose": -1}
    kinds = np.c_[np.round(abs(X[:, :1]) * 2), GAPS[:, 1:]]
    model = lightgbm.LGBMClassifier(cat_smooth=1, **small)
    model.fit(kinds, (kinds[:, 0] % 2 + REAL / 4 > 0.5) * 1, categorical_feature=[0])
    yield "lightgbm", onnxmltools.convert_lightgbm(model, initial_types=ROWS)


def tables():
    words = {name: pandas.Series(random.choice(["a", "b", ""], 60), dtype=object) for name in "uv"}
    frame = pandas.DataFrame({"size": GAPS[:, 0], **words})
    filler = impute.SimpleImputer(missing_values="", strategy="constant", fill_value="none")
    ordinal = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    columns = compose.make_column_transformer(
        (impute.SimpleImputer(), ["size"]),
        (make_pipeline(filler, preprocessing.OneHotEncoder(handle_unknown="ignore")), ["u"]),
        (ordinal, ["v"]),
    )
    model = make_pipeline(columns, linear_model.LogisticRegression()).fit(frame, NAMES)
    types = [("size", data_types.FloatTensorType([None, 1]))]
    types += [(name, data_types.StringTensorType([None, 1])) for name in words]
    yield "columns", skl2onnx.convert_sklearn(model, initial_types=types)
    model = make_pipeline(DictVectorizer(), linear_model.Ridge())
    model.fit([{"a": 1, "b": 2}, {"c": 3}], [1, 2])
    kind = data_types.DictionaryType(data_types.StringTensorType([1]), data_types.FloatTensorType())
    yield "dict", skl2onnx.convert_sklearn(model, initial_types=[("X", kind)])


for name, model in (*sklearn_models(), *boosters(), *tables()):
    model.graph.name = name
    pathlib.Path(__file__).with_name(f"{name}.onnx").write_bytes(model.SerializeToString())
