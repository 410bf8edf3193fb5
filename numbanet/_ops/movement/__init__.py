"""Operations that move cells without computing on them."""
