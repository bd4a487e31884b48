"""What each type of event means. An event without a type has the type ""."""

import re
from dataclasses import dataclass
from functools import lru_cache

UNTYPED = ""
PURCHASE = "purchase"
RATING = "rating"
RETURN = "return"
IMPRESSION = "impression"

# Until an import has set a threshold, ratings are taken for stars.
DEFAULT_MIN_RATING = 4.0
MAX_STARS = 5.0


@dataclass(frozen=True)
class Meaning:
    positive: bool
    """Whether it shows interest, unless the event itself says that it does not."""
    rules_out: bool
    """Whether the user is done with the item, so that only lists with repeats may hold it."""
    opinion: bool = False
    """Whether one that is neither positive nor a return is a dislike, which withdraws earlier likes."""


MEANINGS = {
    UNTYPED: Meaning(positive=True, rules_out=True, opinion=True),
    "view": Meaning(positive=True, rules_out=False),
    "click": Meaning(positive=True, rules_out=False),
    "cart": Meaning(positive=True, rules_out=False),
    PURCHASE: Meaning(positive=True, rules_out=True),
    "like": Meaning(positive=True, rules_out=True, opinion=True),
    RATING: Meaning(positive=True, rules_out=True, opinion=True),
    "dislike": Meaning(positive=False, rules_out=True, opinion=True),
    RETURN: Meaning(positive=False, rules_out=True),
    "skip": Meaning(positive=False, rules_out=True),
    IMPRESSION: Meaning(positive=False, rules_out=False),
    "remove_from_cart": Meaning(positive=False, rules_out=False),
}
_UNKNOWN = Meaning(positive=True, rules_out=True)

OPINIONS = tuple(name for name, known in MEANINGS.items() if known.opinion)
NOT_RULING_OUT = tuple(name for name, known in MEANINGS.items() if not known.rules_out)

# The words of analytics tools, shop platforms and public data sets, without their punctuation.
_OTHER_WORDS = {
    "view": "viewed pv pageview viewitem viewcontent viewproduct productview productviewed viewedproduct itemview "
    "views detail detailview detailpageview productdetail productshared",
    "click": "clicks clicked clk selectitem productclick productclicked itemclick",
    "cart": "carts addtocart addedtocart addcart cartadd cartaddition addtobasket addtobag basket productadded "
    "productaddedtocart begincheckout initiatecheckout checkoutstarted startedcheckout addpaymentinfo addshippinginfo "
    "cartviewed cartshared checkoutstepviewed checkoutstepcompleted orderupdated wishlistproductaddedtocart",
    PURCHASE: "purchased purchasecomplete buy bought order ordered transaction sale ordercompleted orderedproduct "
    "placedorder checkoutcompleted ecommercepurchase kauf orders",
    "like": "liked fav favorite favourite favorited favourited wishlist addtowishlist productaddedtowishlist "
    "bookmark thumbsup upvote",
    RATING: "rate rated productreviewed",
    "dislike": "disliked thumbsdown downvote notinterested hide",
    RETURN: "returned refund refunded orderrefunded chargeback creditnote retoure refundedorder cancelledorder "
    "cancel cancelled canceled cancellation ordercancelled void voided storno storniert",
    "skip": "skipped",
    IMPRESSION: "viewitemlist productlistviewed productlistfiltered productimpression",
    "remove_from_cart": "removefromcart removedfromcart productremoved productremovedfromcart "
    "productremovedfromwishlist",
}
_TYPE_OF_WORD = {word: name for name, words in _OTHER_WORDS.items() for word in (name, *words.split())}


def meaning(event_type: str) -> Meaning:
    return MEANINGS.get(event_type, _UNKNOWN)


@lru_cache(maxsize=1024)
def stored_type(text: str) -> str:
    """The known type that a word such as "Add to Cart" stands for, or else the text in lower case."""
    text = text.strip().lower()
    return _TYPE_OF_WORD.get(re.sub(r"[\W_]", "", text), text)
