apiVersion: v1
data:
  inventory.json.gz: H4sIAAAAAAAE/5zRu47bPBAF4P5/jKklgEPO8KJ26/8JghScCxNlY3shad0YfvfASIB1mU1JYorznXODq2/7ejnDghNsfl1/P2D/3iPnpRWk5iOwcGitJi6kziFI4x6LlYh5SBF0T6o1Y7FoicUFtarxgAku8sP12GH5coPX9WywwMvlPNZv//c3mODcT76/dXVYYD8um9t8RZjg8Q8L2LaOww0meF8NFvCemgnFWTTjTL3wLJZ4HpiQMIu6IUxw6ud1+H7AAlERk1BECbWKcCxNUmOpzNpyDzDBfvTDYQHNSomytNrReHRz85IpEbskGg0m2N5/+g4LsJuZsdZuVprFgYVopJwFR+3kcJ9u8LqeH5lf/p77tl0O12ewtaw1Cs6SsM6EUeaGjrNiQhrWOrVHy6cPcFJto1i0zhqbxhCpVKw50GCjQvABxug6uBn2aNRrDlKt9hqzdJJWC3wCPD2FX47t3e//1MDmp8v1aXDMTWOnPHOlOhOZz72kMA8soUkfMZrCBE9+Tzm2xilK6eg2SohKowdiMSV/XO/Hn8E9lkHNy6jKowWMNlJiDJRHjsqf8d+/3v/7FQAA//+LkCvfTwMAAA==
  parts: ""
  version: MQ==
kind: Secret
metadata:
  labels:
    trueup.gitops/inventory: app
  name: trueup-inventory-app
  namespace: stored-v1
type: trueup.gitops/inventory
