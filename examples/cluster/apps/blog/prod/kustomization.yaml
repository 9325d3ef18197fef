resources:
- ../base
replicas:
- name: blog
  count: 3
