host: one
user: ann
image: shop:1
