import feature_table


def test_the_documented_features_are_the_declared_ones():
    assert feature_table.PAGE.read_text() == feature_table.page(), "run ./dev features"
