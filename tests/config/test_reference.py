from docs import generate


def test_the_configuration_page_is_up_to_date():
    assert generate.PAGE.read_text() == generate.page(), "run python -m docs.generate"
    assert generate.TERMS.read_text() == generate.terms_page(), "run python -m docs.generate"
