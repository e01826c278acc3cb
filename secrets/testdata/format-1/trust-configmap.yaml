apiVersion: v1
data:
  ca.crt: |
    -----BEGIN CERTIFICATE-----
    MIIBZTCCAQygAwIBAgIUOp0xuja+zlADkD2jTyeva3T0QjowCgYIKoZIzj0EAwIw
    ETEPMA0GA1UEAxMGbGVnYWN5MB4XDTI1MTIzMTAwMDAwMFoXDTI3MDEwMTAwMDAw
    MFowETEPMA0GA1UEAxMGbGVnYWN5MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE
    e0p3R0DToHRNP4hGu+kwl9+aD0FFQ/S69Thxzge2ryllbeKi4qAAiB/A0HNLrGZZ
    tpzAx/cAOlAj8l/vzIzg4qNCMEAwDgYDVR0PAQH/BAQDAgIEMA8GA1UdEwEB/wQF
    MAMBAf8wHQYDVR0OBBYEFK5Ds3x6OFaMd+pB3AsHH6k+O8HeMAoGCCqGSM49BAMC
    A0cAMEQCICqIXNwt4uO5KHZuyQD8BGpQu8gHU+qnMQFhk+xDEQ6BAiBm+hd1p5tM
    igatYwUPahU+WJGrpEVpm2l/GpkxAtbcyw==
    -----END CERTIFICATE-----
    -----BEGIN CERTIFICATE-----
    MIIB+zCCAaCgAwIBAgIUSr/eahnQ2XXckgHLbQPZwiLvsr8wCgYIKoZIzj0EAwIw
    OjEQMA4GA1UEChMHcm90b3JjYTEmMCQGA1UEAxMdcm90b3JjYSBnZW5lcmF0aW9u
    IDIgNDNkZDMyYjMwHhcNMjYwMTAyMjM1NTAwWhcNMjYwNDAzMDAwMDAwWjA6MRAw
    DgYDVQQKEwdyb3RvcmNhMSYwJAYDVQQDEx1yb3RvcmNhIGdlbmVyYXRpb24gMiA0
    M2RkMzJiMzBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABOpm0irFVJy8AqalFLVF
    YVBRHB/ruoQmElOkCw/evXHWqFiApR43QSCjZabiI8bFsOC8ja7G/ancm4adI8RI
    lOSjgYMwgYAwDgYDVR0PAQH/BAQDAgGGMA8GA1UdEwEB/wQFMAMBAf8wHQYDVR0O
    BBYEFEPdMrP3f6/9sMT2gKDOzNkYBlCuMD4GA1UdHgEB/wQ0MDKhMDAKhwgAAAAA
    AAAAADAihyAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAADAKBggqhkjO
    PQQDAgNJADBGAiEA761uVfG01V7wjj8Dnh8gs971AhM5xFhQXhwmBDxDMsMCIQD9
    cM1RGJbMvl+111oDtlccpTWNYKbg/hqfi0MIWkaf/g==
    -----END CERTIFICATE-----
    -----BEGIN CERTIFICATE-----
    MIIB+jCCAaCgAwIBAgIUW4Qdp2T5xCUJ7o5UFbfmcpriO2wwCgYIKoZIzj0EAwIw
    OjEQMA4GA1UEChMHcm90b3JjYTEmMCQGA1UEAxMdcm90b3JjYSBnZW5lcmF0aW9u
    IDMgNGRkYzc1MTgwHhcNMjYwMTAzMjM1NTAwWhcNMjYwNDA0MDAwMDAwWjA6MRAw
    DgYDVQQKEwdyb3RvcmNhMSYwJAYDVQQDEx1yb3RvcmNhIGdlbmVyYXRpb24gMyA0
    ZGRjNzUxODBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABK0SZ0AX9TRO+nINFV67
    KbFknrlZoX8oBKkP5MbusW/0s3FKloFkhhAxzT4yKHdxPKs7yFt+JCdXp81GABB7
    KmGjgYMwgYAwDgYDVR0PAQH/BAQDAgGGMA8GA1UdEwEB/wQFMAMBAf8wHQYDVR0O
    BBYEFE3cdRi6hqwWC2zdugRm4cgORrYRMD4GA1UdHgEB/wQ0MDKhMDAKhwgAAAAA
    AAAAADAihyAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAADAKBggqhkjO
    PQQDAgNIADBFAiEA3e5AKsUYKU0btfeGasWJCP3ayWKUsSOeFJExYExRGF0CIHVO
    Csx3wYghj6wt3qN1TRBOt+6TZlAhf+gIrlp0Tees
    -----END CERTIFICATE-----
  state.json: |
    {
      "format": 1,
      "revision": 4,
      "epoch": 1,
      "trustDomain": "example.org",
      "clusterDomain": "cluster.local",
      "caLifetime": "2160h0m0s",
      "profiles": [
        {
          "name": "runner",
          "dnsNames": [
            "*.{namespace}.pod.{domain}"
          ],
          "role": "server",
          "keyType": "P-256",
          "lifetime": "7d"
        },
        {
          "name": "java",
          "dnsNames": [
            "cache.{namespace}.svc"
          ],
          "role": "peer",
          "keyType": "RSA-2048",
          "pkcs12": true,
          "eager": true,
          "namespaces": [
            "team-a"
          ],
          "namespaceSelector": {
            "matchLabels": {
              "tier": "gold"
            }
          },
          "lifetime": "1d12h"
        },
        {
          "name": "caller",
          "dnsNames": [],
          "role": "client",
          "keyType": "Ed25519",
          "namespaces": [
            "team-b"
          ],
          "lifetime": "1h"
        }
      ],
      "requested": "rotate",
      "distrust": {
        "before": 3,
        "at": "2026-01-04T00:03:01Z"
      },
      "generations": [
        {
          "number": 1,
          "root": "-----BEGIN CERTIFICATE-----\nMIIBZTCCAQygAwIBAgIUOp0xuja+zlADkD2jTyeva3T0QjowCgYIKoZIzj0EAwIw\nETEPMA0GA1UEAxMGbGVnYWN5MB4XDTI1MTIzMTAwMDAwMFoXDTI3MDEwMTAwMDAw\nMFowETEPMA0GA1UEAxMGbGVnYWN5MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE\ne0p3R0DToHRNP4hGu+kwl9+aD0FFQ/S69Thxzge2ryllbeKi4qAAiB/A0HNLrGZZ\ntpzAx/cAOlAj8l/vzIzg4qNCMEAwDgYDVR0PAQH/BAQDAgIEMA8GA1UdEwEB/wQF\nMAMBAf8wHQYDVR0OBBYEFK5Ds3x6OFaMd+pB3AsHH6k+O8HeMAoGCCqGSM49BAMC\nA0cAMEQCICqIXNwt4uO5KHZuyQD8BGpQu8gHU+qnMQFhk+xDEQ6BAiBm+hd1p5tM\nigatYwUPahU+WJGrpEVpm2l/GpkxAtbcyw==\n-----END CERTIFICATE-----\n",
          "longestLeaf": "168h0m0s",
          "margin": "10m0s",
          "stoppedAt": "2026-01-03T00:00:01Z",
          "legacyUntil": "2026-01-02T00:00:00Z",
          "pathLimited": true
        },
        {
          "number": 2,
          "root": "-----BEGIN CERTIFICATE-----\nMIIB+zCCAaCgAwIBAgIUSr/eahnQ2XXckgHLbQPZwiLvsr8wCgYIKoZIzj0EAwIw\nOjEQMA4GA1UEChMHcm90b3JjYTEmMCQGA1UEAxMdcm90b3JjYSBnZW5lcmF0aW9u\nIDIgNDNkZDMyYjMwHhcNMjYwMTAyMjM1NTAwWhcNMjYwNDAzMDAwMDAwWjA6MRAw\nDgYDVQQKEwdyb3RvcmNhMSYwJAYDVQQDEx1yb3RvcmNhIGdlbmVyYXRpb24gMiA0\nM2RkMzJiMzBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABOpm0irFVJy8AqalFLVF\nYVBRHB/ruoQmElOkCw/evXHWqFiApR43QSCjZabiI8bFsOC8ja7G/ancm4adI8RI\nlOSjgYMwgYAwDgYDVR0PAQH/BAQDAgGGMA8GA1UdEwEB/wQFMAMBAf8wHQYDVR0O\nBBYEFEPdMrP3f6/9sMT2gKDOzNkYBlCuMD4GA1UdHgEB/wQ0MDKhMDAKhwgAAAAA\nAAAAADAihyAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAADAKBggqhkjO\nPQQDAgNJADBGAiEA761uVfG01V7wjj8Dnh8gs971AhM5xFhQXhwmBDxDMsMCIQD9\ncM1RGJbMvl+111oDtlccpTWNYKbg/hqfi0MIWkaf/g==\n-----END CERTIFICATE-----\n",
          "bridge": "-----BEGIN CERTIFICATE-----\nMIIBsDCCAVagAwIBAgIUIkR3Rh9TO+Zj0VMYz54Nt6a1oDwwCgYIKoZIzj0EAwIw\nETEPMA0GA1UEAxMGbGVnYWN5MB4XDTI2MDEwMjIzNTUwMFoXDTI2MDQwMzAwMDAw\nMFowOjEQMA4GA1UEChMHcm90b3JjYTEmMCQGA1UEAxMdcm90b3JjYSBnZW5lcmF0\naW9uIDIgNDNkZDMyYjMwWTATBgcqhkjOPQIBBggqhkjOPQMBBwNCAATqZtIqxVSc\nvAKmpRS1RWFQURwf67qEJhJTpAsP3r1x1qhYgKUeN0Ego2Wm4iPGxbDgvI2uxv2p\n3JuGnSPESJTko2MwYTAOBgNVHQ8BAf8EBAMCAYYwDwYDVR0TAQH/BAUwAwEB/zAd\nBgNVHQ4EFgQUQ90ys/d/r/2wxPaAoM7M2RgGUK4wHwYDVR0jBBgwFoAUrkOzfHo4\nVox36kHcCwcfqT47wd4wCgYIKoZIzj0EAwIDSAAwRQIhAKqFuQ0EZy2W83y14Sbm\npqZ+fLqKS4R6o5ZSJIGSY+duAiB4fnpU5GMErTP/RmyWSx+icy2alcglIaYIzU4Q\nQQRQOQ==\n-----END CERTIFICATE-----\n",
          "longestLeaf": "168h0m0s",
          "margin": "10m0s",
          "stoppedAt": "2026-01-04T00:00:01Z"
        },
        {
          "number": 3,
          "root": "-----BEGIN CERTIFICATE-----\nMIIB+jCCAaCgAwIBAgIUW4Qdp2T5xCUJ7o5UFbfmcpriO2wwCgYIKoZIzj0EAwIw\nOjEQMA4GA1UEChMHcm90b3JjYTEmMCQGA1UEAxMdcm90b3JjYSBnZW5lcmF0aW9u\nIDMgNGRkYzc1MTgwHhcNMjYwMTAzMjM1NTAwWhcNMjYwNDA0MDAwMDAwWjA6MRAw\nDgYDVQQKEwdyb3RvcmNhMSYwJAYDVQQDEx1yb3RvcmNhIGdlbmVyYXRpb24gMyA0\nZGRjNzUxODBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABK0SZ0AX9TRO+nINFV67\nKbFknrlZoX8oBKkP5MbusW/0s3FKloFkhhAxzT4yKHdxPKs7yFt+JCdXp81GABB7\nKmGjgYMwgYAwDgYDVR0PAQH/BAQDAgGGMA8GA1UdEwEB/wQFMAMBAf8wHQYDVR0O\nBBYEFE3cdRi6hqwWC2zdugRm4cgORrYRMD4GA1UdHgEB/wQ0MDKhMDAKhwgAAAAA\nAAAAADAihyAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAADAKBggqhkjO\nPQQDAgNIADBFAiEA3e5AKsUYKU0btfeGasWJCP3ayWKUsSOeFJExYExRGF0CIHVO\nCsx3wYghj6wt3qN1TRBOt+6TZlAhf+gIrlp0Tees\n-----END CERTIFICATE-----\n",
          "bridge": "-----BEGIN CERTIFICATE-----\nMIIB2DCCAX+gAwIBAgIUNj9mqlQQGqhxp16+NCai5ANwWJIwCgYIKoZIzj0EAwIw\nOjEQMA4GA1UEChMHcm90b3JjYTEmMCQGA1UEAxMdcm90b3JjYSBnZW5lcmF0aW9u\nIDIgNDNkZDMyYjMwHhcNMjYwMTAzMjM1NTAwWhcNMjYwNDAzMDAwMDAwWjA6MRAw\nDgYDVQQKEwdyb3RvcmNhMSYwJAYDVQQDEx1yb3RvcmNhIGdlbmVyYXRpb24gMyA0\nZGRjNzUxODBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABK0SZ0AX9TRO+nINFV67\nKbFknrlZoX8oBKkP5MbusW/0s3FKloFkhhAxzT4yKHdxPKs7yFt+JCdXp81GABB7\nKmGjYzBhMA4GA1UdDwEB/wQEAwIBhjAPBgNVHRMBAf8EBTADAQH/MB0GA1UdDgQW\nBBRN3HUYuoasFgts3boEZuHIDka2ETAfBgNVHSMEGDAWgBRD3TKz93+v/bDE9oCg\nzszZGAZQrjAKBggqhkjOPQQDAgNHADBEAiBdZyfEws5DwYmFvRcOfFd40eUYD5IZ\nazf8Q7EALK+zLgIgLfN5qN61PHv3kod1UQvqmvLW0XU8wS/xBN06HiBFpsQ=\n-----END CERTIFICATE-----\n",
          "longestLeaf": "168h0m0s",
          "margin": "10m0s"
        }
      ]
    }
kind: ConfigMap
metadata:
  annotations:
    rotorca.io/owner: rotorca-system/rotorca
  labels:
    app.kubernetes.io/managed-by: rotorca
  name: rotorca-trust
  namespace: rotorca-system
